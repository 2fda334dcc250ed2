#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "api/activity.h"
#include "api/membership.h"
#include "api/settings.h"
#include "api/warm_start.h"
#include "base/clock.h"
#include "base/process.h"
#include "cluster/local_executor.h"
#include "cluster/result_broadcast.h"
#include "prepare/training_data.h"
#include "train/builtin_trainable.h"
#include "train/run_folder.h"
#include "train/snapshot_manager.h"

namespace shoal {

/// One run, from its options to its folder. Every front end trains through it.
///
/// Under a launcher every rank makes one. Those that lead a host prepare and fit, with the same calls in the same
/// order. Then rank 0 hands out the result, and the others collect it.
///
/// If fitting or collecting gives nothing, the membership has formed anew, and the front end starts these steps again.
/// Only without a launcher may it keep the rows that it prepared.
class Run {
 public:
  /// Where a front end joins in.
  struct Hooks {
    std::vector<Callback*> callbacks;
    Loop::OutputsHook on_outputs;
    Job::StepHook after_step;
    std::optional<UsersRuntime> users_runtime;  ///< Set if an interpreter calls the engine.
    std::function<std::string()> notes;         ///< These two are as for `SnapshotManager`.
    std::function<void(const Position&)> on_restored;
    std::function<void(const Json&)> on_profile;  ///< Of each epoch, before the callbacks hear of it.
  };

  /// What became of the workers in the processes that this run had before a launcher replaced them all.
  struct RestartHistory {
    int restarts = 0;
    int workers = 0;  ///< The last number, or 0 if none has started.
    std::vector<Resize> resizes;
  };

  struct Setup {
    bool has_valid_source = false;
    std::optional<std::size_t> most_cores;  ///< That the workers of this host share.
    bool is_builtin = true;
    bool has_twin = false;         ///< The module stands for the built-in model that the options name.
    bool only_prepares = false;    ///< Then it ignores a launcher, the run folder and checkpoints.
    std::optional<Launch> launch;  ///< In place of the environment's. One of a single rank means no launcher.
    RestartHistory restart_history;
    std::function<void()> after_checkpoint;  ///< Called on the thread that wrote it, before the next is begun.
  };

  /// Checks the options, starts the run's clock, waits for the other ranks, and finds the checkpoint to go on from.
  Run(TrainOptions options, const Setup& setup, Context context);

  const TrainOptions& options() const { return options_; }
  const Membership& membership() const { return *membership_; }
  RestartHistory restart_history() const { return {membership_->restarts(), report_.workers, report_.resizes}; }
  std::optional<std::uint64_t> resumed_at() const { return report_.resumed_at; }
  /// The model that the run starts from, if it is a built-in one. The sources' schema must then be one that
  /// `WarmStartColumns` made of its own.
  const FrozenModel* warm_model() const { return warm_ ? &warm_->model() : nullptr; }

  /// With which to infer the roles of columns. The leaders of all hosts call it, as they do `prepare`.
  GuessLevel guesses();
  /// The revision of the rules that the run follows, which is older if its checkpoint is. They all call this too.
  int revision();
  TrainingData prepare(TrainingSources sources);
  /// In place of those two, on one host: takes rows that a run with the same `data_key` has prepared.
  void adopt(const TrainingData& data);
  /// For passes over its rows.
  PassContext passes(const Context& context) const;

  /// Trains the built-in model that the options name. Only rank 0 gets the whole report, and then the model.
  std::optional<TrainReport> fit_builtin(const TrainingData& data, const Hooks& hooks);
  std::shared_ptr<const FrozenModel> builtin_model() const { return kept_.model; }
  /// That model as it starts, with a table row for each id of the training rows.
  FrozenModel initial_builtin(const TrainingData& data) const;

  /// For a trainable that uses a worker's threads in its own way, with an exchange of one replica for each.
  std::optional<TrainReport> fit(Exchange& exchange, Trainable& trainable, const TrainingData& data,
                                 const Hooks& hooks);

  /// On rank 0, after fitting: what the run folder's activity.json has, and the profile's files.
  Json activity() const;
  std::map<std::string, std::string> profile_files() const;

  /// As in cluster/result_broadcast.h. Without other ranks, handing out does nothing.
  void broadcast_result(std::string_view report, const FolderUse& save) const;
  std::optional<std::string> receive_result(const FolderUse& load);
  /// Closes the connections to the other ranks, and frees the folder. Nothing may be called afterwards.
  void close();

 private:
  bool is_first() const { return membership_->rank() == 0; }
  void find_origin();
  /// Checks the table's options, once a warm start has added the model's. Only the first call does anything.
  void resolve_tables(int revision);
  /// Returns whether the rates are to suit the columns.
  bool resolve_columns(const Schema& schema, bool is_scaled);
  void resolve_rows(const TrainingData& data, bool suits_rates);
  void note_segment(Executor& executor, Exchange& exchange, const SegmentStats& stats, double seconds);
  FrozenModel blank_model(const TrainingData& data) const;
  BuiltinTrainable::Settings builtin_settings(const TrainingData& data) const;
  /// False if a loss ended it, and the membership has formed anew.
  bool survives(const std::function<void()>& action);
  void complete_report();
  void record_membership(const TrainingData& data);
  void attempt(Exchange& exchange, Trainable& trainable, const TrainingData& data, const Hooks& hooks);
  void lead(LocalExecutor& own, Exchange& exchange, SnapshotManager& snapshot_manager, Trainable& trainable,
            const TrainingData& data, const Hooks& hooks);
  void save(const Trainable& trainable, bool complete);
  /// Saves what a run that cannot finish has reached. A failure in it does not hide the first one.
  void salvage(Trainable& trainable, bool may_checkpoint);

  double started_at_ = now();
  Setup setup_;
  bool has_open_rates_;
  TrainOptions options_;
  std::optional<WarmStart> warm_;
  std::unique_ptr<Membership> membership_;
  std::optional<RunFolder> folder_;
  BuiltinTrainable::KeptModel kept_;
  std::unique_ptr<RestartState> restart_state_;
  bool wants_digest_ = false;
  bool has_resolved_tables_ = false;
  bool lacks_first_weights_ = false;  ///< Whether a warm start or imported vectors have yet to give them.
  TrainReport report_;
  Activity activity_;
};

}  // namespace shoal
