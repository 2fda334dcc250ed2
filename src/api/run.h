#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "base/clock.h"
#include "base/process.h"
#include "cluster/courier.h"
#include "cluster/local_team.h"
#include "cluster/placement.h"
#include "data/training_data.h"
#include "train/builtin_trainee.h"
#include "train/job.h"
#include "train/loop.h"

namespace shoal {

/// One run, from its options to its folder. Every front end trains through it.
///
/// Under a launcher every rank makes one. Those that lead a host prepare and fit, with the same calls in the same
/// order. Then rank 0 hands out the result, and the others collect it.
class Run {
 public:
  /// Where a front end joins in.
  struct Hooks {
    std::vector<Callback*> callbacks;
    Loop::OutputsHook on_outputs;
    Job::StepHook after_step;
    std::optional<ForkHooks> users_runtime;  ///< Set if the workers will run users' code.
  };

  struct Setup {
    bool has_valid_source = false;
    std::optional<std::size_t> most_cores;  ///< That the workers of this host share.
    bool is_builtin = true;
    bool ignores_launcher = false;
  };

  /// Checks the options, starts the run's clock, and waits for the other ranks.
  Run(TrainOptions options, const Setup& setup, Context context);

  bool is_launched() const { return fleet_ != nullptr; }
  int rank() const { return fleet_ ? fleet_->rank() : 0; }
  bool leads_host() const { return !fleet_ || fleet_->leads_host(); }
  const Hosts& hosts() const { return fleet_ ? *fleet_ : alone_; }
  const Placement& placement() const { return *placement_; }
  const Plan& plan() const { return plan_; }
  const Context& context() const { return context_; }

  TrainingData prepare(const TrainingSources& sources) const;

  /// Trains the built-in model that the options name. Only rank 0 gets the model and the whole report.
  std::pair<std::shared_ptr<const FrozenModel>, TrainReport> fit_builtin(const TrainingData& data,
                                                                         const Hooks& hooks) const;
  /// That model as it starts, with a table row for each id of the training rows.
  FrozenModel initial_builtin(const TrainingData& data) const;

  /// An exchange whose group has `lanes` in each worker. With one, a trainee uses the threads in its own way.
  std::shared_ptr<Exchange> make_exchange(std::size_t lanes = 1) const;
  TrainReport fit(const Exchange& exchange, Trainee& trainee, const TrainingData& data, const Hooks& hooks) const;

  /// As in cluster/courier.h. Without other ranks, handing out does nothing.
  void hand_out(std::string_view report, const FolderUse& save) const;
  std::string collect(const FolderUse& load) const { return collect_result(*fleet_, load); }
  /// Tells the other ranks why this one gives up.
  void announce(const std::exception_ptr& error) const;
  /// Closes the connections to them. Nothing may be called afterwards.
  void close() {
    context_ = {};
    fleet_.reset();
  }

 private:
  void join(const Launch& launch);
  FrozenModel blank_model(const TrainingData& data) const;
  BuiltinTrainee::Settings builtin_settings(const TrainingData& data) const;
  void lead(LocalTeam& own, Trainee& trainee, const TrainingData& data, const Hooks& hooks, TrainReport& report) const;

  double started_at_ = now();
  Setup setup_;
  Context context_;
  TrainOptions options_;
  Hosts alone_;
  std::unique_ptr<Fleet> fleet_;
  Plan plan_;
  std::optional<Placement> placement_;
};

}  // namespace shoal
