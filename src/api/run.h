#pragma once

#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "api/activity.h"
#include "api/devices.h"
#include "api/membership.h"
#include "api/settings.h"
#include "api/warm_start.h"
#include "base/clock.h"
#include "base/process.h"
#include "cluster/local_executor.h"
#include "cluster/result_broadcast.h"
#include "prepare/stream_rows.h"
#include "prepare/training_data.h"
#include "train/builtin_trainable.h"
#include "train/follower.h"
#include "train/run_folder.h"
#include "train/snapshot_manager.h"

namespace shoal {

/// One training run, from its options to its folder. Every front end trains through it.
///
/// Under a launcher every rank makes one, and calls `run_attempts`. The ranks that lead a host prepare and fit, with
/// the same calls in the same order. Then rank 0 broadcasts the result, and the others receive it.
class Run {
 public:
  /// The callbacks through which a front end takes part in training.
  struct Hooks {
    std::vector<Callback*> callbacks;
    Loop::OutputsHook on_outputs;
    ReplicaRunner::StepHook after_step;
    std::optional<InterpreterHooks> interpreter;  ///< It is set if an interpreter calls the engine.
    std::function<std::string()> notes;           ///< This and `on_restored` are as in `SnapshotManager::Setup`.
    std::function<void(const Position&)> on_restored;
    /// Gets each epoch's profile, before the callbacks hear of the epoch.
    std::function<void(const Json&)> on_profile;
  };

  /// The restarts and resizes of a run in earlier processes, before a launcher replaced them all.
  struct RestartHistory {
    int restarts = 0;
    int workers = 0;  ///< The last number of workers, or 0 if none has started.
    std::vector<Resize> resizes;
  };

  /// What a front end tells a run beyond its options: the kind of model, and how the process was launched.
  struct Setup {
    bool has_valid_source = false;
    std::optional<std::size_t> most_cores;  ///< The most cores that the workers of this host may share.
    bool is_builtin = true;
    bool has_twin = false;      ///< Whether a PyTorch module stands for the built-in model that the options name.
    bool must_capture = false;  ///< Whether a user's module is trained by `fit_captured`, and in no other way.
    /// Whether the run only reads rows, and ignores a launcher, the run folder and checkpoints.
    bool only_prepares = false;
    /// Takes the place of the environment's launch. A launch of a single rank means no launcher.
    std::optional<Launch> launch;
    RestartHistory restart_history;
    /// This is called on the thread that wrote a checkpoint, before the next is begun.
    std::function<void()> after_checkpoint;
    DeviceSetup devices{};
    /// If the run is kept in an object store, this lets each host write and read its own pages there.
    std::shared_ptr<const PageStore> page_store{};
  };

  /// Checks the options, starts the run's clock, waits for the other ranks, and finds the checkpoint to go on from.
  Run(const TrainOptions& options, const Setup& setup, Context context);

  const TrainOptions& options() const { return options_; }
  const Membership& membership() const { return *membership_; }
  RestartHistory restart_history() const { return {membership_->restarts(), report_.workers, report_.resizes}; }
  std::optional<std::uint64_t> resumed_at() const { return report_.resumed_at; }
  /// Returns the built-in model that the run starts from, or null. If there is one, the sources' schema must come from
  /// `WarmStartColumns`.
  const FrozenModel* warm_model() const { return warm_ ? &warm_->model() : nullptr; }

  /// Returns the rules by which to infer the roles of columns. The leaders of all hosts call it, as they do `prepare`.
  GuessLevel guesses();
  /// Returns the revision of the rules that the run follows, which is older if its checkpoint is. The leaders of all
  /// hosts call it.
  int revision();
  /// Reads, splits and preprocesses the rows, and checks them against the checkpoint that the run resumes. Under `auto`
  /// it makes the choice too, which `options` has from then on.
  TrainingData prepare(TrainingSources sources);
  /// Takes rows that a run with the same `data_key` has prepared, in place of `prepare`. It needs a single host,
  /// and a model other than `auto`, whose rows depend on its choice.
  void adopt(const TrainingData& data);
  /// For a run that follows a stream and has been resumed, this takes the place of `prepare`. It has no rows, but the
  /// columns and the preprocessing of the model that the run has published. It is nothing for any other run.
  std::optional<TrainingData> resume_stream();
  /// Waits for the first rows of the stream that the run follows. They are the source to `prepare`.
  FileSource first_rows_of_stream() { return stream_->first_rows(membership_->context()); }
  /// Returns the threads, hosts and memory limit for passes over the run's rows.
  PassContext passes(const Context& context) const;

  /// Trains until an attempt succeeds. This is the engine's only loop over restarts, and `Recovery` decides each one.
  ///
  /// A rank that leads its host calls `prepare_rows` whenever it needs its rows, and `fit_once` for each attempt. That
  /// must call `fit` or `fit_builtin`, and return whether it got a report. Rank 0 then gets nothing from this call, and
  /// must call `broadcast_result`. The other ranks get what `receive_result(load)` returns.
  std::optional<std::string> run_attempts(const std::function<std::shared_ptr<const TrainingData>()>& prepare_rows,
                                          const std::function<bool(const TrainingData&)>& fit_once,
                                          const FolderUse& load);
  /// Makes one attempt with the built-in model that the options name, and returns nothing if the attempt was lost. Only
  /// rank 0 gets the whole report, and then the model.
  std::optional<TrainReport> fit_builtin(const TrainingData& data, const Hooks& hooks);
  /// Does the same with a captured module.
  std::optional<TrainReport> fit_captured(const TrainingData& data, const CapturedTraining& captured,
                                          const Hooks& hooks);
  /// Trains this graph in place of the one that the options describe. Call it on every rank, before fitting.
  void use_graph(Graph graph) { network_ = std::make_shared<Network>(std::move(graph)); }
  /// Returns the best model so far that the engine has trained, or null.
  std::shared_ptr<const FrozenModel> builtin_model() const { return kept_.model; }
  /// Returns the built-in model as it starts, with a table row for each id of the training rows.
  FrozenModel initial_builtin(const TrainingData& data) const;

  /// Makes one attempt with any trainable, and returns as `fit_builtin` does. A trainable that uses a worker's threads
  /// in its own way has an exchange with one replica for each worker.
  std::optional<TrainReport> fit(Exchange& exchange, Trainable& trainable, const TrainingData& data,
                                 const Hooks& hooks);

  /// Returns what the run folder's activity.json has. Call it, and `profile_files`, on rank 0 after fitting.
  Json activity() const;
  std::map<std::string, std::string> profile_files() const;

  /// Sends rank 0's result to the other ranks, if there are any, as cluster/result_broadcast.h describes.
  void broadcast_result(std::string_view report, const FolderUse& save) const;
  /// Waits for rank 0's report and model. Returns nothing if the attempt was lost, and the ranks have met again.
  std::optional<std::string> receive_result(const FolderUse& load);
  /// Closes the connections to the other ranks, and frees the folder. Nothing may be called afterwards.
  void close();

 private:
  bool is_first() const { return membership_->rank() == 0; }
  void load_starting_point();
  std::optional<Checkpoint> reopen_checkpoint();
  /// Checks the settings against the checkpoint, or else against the optimizer state of a warm start.
  void check_settings(bool resumes);

  /// Takes any choice of `auto` from the checkpoint, and decides whether one is still to be made. It is for rank 0.
  void recall_choice(bool resumes);
  /// Gives a host other than the first the options that it had before it first prepared rows. When the ranks meet
  /// again, rank 0 may be a new process that has another choice, or none yet.
  void forget_choice();
  /// Gives all hosts the `choice` that the first one passes, and tells them whether one is still to be made. The
  /// leaders of all hosts must call it together.
  void follow_first_host(const std::optional<AutoChoice>& choice);
  /// Makes the choice by the rules and by trials. The leaders of all hosts must call it together.
  void choose(const SplitData& split, const TrainingSources& sources, const PassContext& passes);
  void take_choice(const AutoChoice& choice);
  /// Returns the options as they were before a default took the place of the table's learning rate.
  TrainOptions options_with_unset_rates() const;
  /// Replaces the options, and works out anew the defaults and the threads that follow from them.
  void replace_options(TrainOptions options);

  void open_stream();
  /// Changes what was fitted on the first rows of a stream, so that it suits the later ones, and frees those rows.
  void adapt_to_stream(TrainingData& data);
  /// Returns what an attempt needs to follow the stream, or null if the run has none.
  std::unique_ptr<Follower> make_follower(const FrozenModel& blank, Exchange& exchange, Trainable& trainable,
                                          const TrainingData& data);

  /// Checks the table's options, once a warm start has added the model's. Only the first call does anything.
  void resolve_tables(int revision);
  /// Checks the columns against the checkpoint, and returns whether the learning rates are to be scaled to them.
  bool resolve_columns(const Schema& schema, bool is_scaled);
  void resolve_rows(const TrainingData& data, bool scales_rates);
  void note_segment(Executor& executor, Exchange& exchange, const SegmentStats& stats, double seconds);
  FrozenModel blank_model(const TrainingData& data) const;
  BuiltinTrainable::Settings builtin_settings(const TrainingData& data) const;
  /// Runs `action`. Returns false if a loss ended it, and the membership has formed anew.
  bool run_or_recover(const std::function<void()>& action);
  void complete_report();
  void record_membership(const TrainingData& data);
  void attempt(Exchange& exchange, Trainable& trainable, const TrainingData& data, const Hooks& hooks);
  void lead(LocalExecutor& own, Exchange& exchange, SnapshotManager& snapshot_manager, Trainable& trainable,
            const TrainingData& data, const Hooks& hooks, Follower* follower);
  void save(const Trainable& trainable, bool complete);
  /// Saves what a run that cannot finish has reached. A failure to save does not hide the first error.
  void save_after_failure(Trainable& trainable, bool may_checkpoint);

  double started_at_ = now();
  Setup setup_;
  bool has_default_rates_;
  bool awaits_choice_;                 ///< Whether `auto` has yet to choose.
  std::set<std::string> given_flags_;  ///< No choice changes these.
  TrainOptions options_;
  std::optional<TrainOptions> options_before_choice_;  ///< `forget_choice` goes back to these.
  std::shared_ptr<const Network> network_;             ///< Only `use_graph` sets this.
  std::optional<WarmStart> warm_;
  std::unique_ptr<Membership> membership_;
  std::optional<Devices> devices_;  ///< This is set if the engine trains on GPUs.
  std::optional<RunFolder> folder_;
  std::unique_ptr<DataStream> stream_;  ///< This and the next are for a run that follows a stream.
  std::optional<StreamRows> stream_rows_;
  std::optional<Heads> resumed_heads_;  ///< These are the heads of the model that such a run had published.
  BuiltinTrainable::KeptModel kept_;
  std::unique_ptr<RestartState> restart_state_;
  bool wants_digest_ = false;
  bool has_resolved_tables_ = false;
  bool lacks_first_weights_ = false;  ///< Whether a warm start or imported vectors have yet to give them.
  TrainReport report_;
  ActivityRecorder activity_;
};

}  // namespace shoal
