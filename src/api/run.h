#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "base/clock.h"
#include "base/process.h"
#include "cluster/placement.h"
#include "data/training_data.h"
#include "train/builtin_trainee.h"
#include "train/job.h"
#include "train/loop.h"

namespace shoal {

/// One run, from its options to its folder. Every front end trains through it.
class Run {
 public:
  /// Where a front end joins in.
  struct Hooks {
    std::vector<Callback*> callbacks;
    Loop::OutputsHook on_outputs;
    Job::StepHook after_step;
    std::optional<ForkHooks> users_runtime;  ///< Set if the workers will run users' code.
  };

  /// Checks the options, and starts the run's clock. `cores` are those that the workers share.
  Run(TrainOptions options, bool has_valid_source, std::size_t cores, Context context);

  const Placement& placement() const { return placement_; }
  TrainingData prepare(const TrainingSources& sources) const;

  /// Trains the built-in model that the options name.
  std::pair<std::shared_ptr<const FrozenModel>, TrainReport> fit_builtin(const TrainingData& data,
                                                                         const Hooks& hooks) const;
  /// That model as it starts, with a table row for each id of the training rows.
  std::shared_ptr<const FrozenModel> initial_builtin(const TrainingData& data) const;

  /// The group for a trainee that has one lane in each worker, and uses the worker's threads in its own way.
  std::shared_ptr<const Group> group_of_workers() const;
  /// Trains such a trainee.
  TrainReport fit_other(const Group& group, Trainee& trainee, const TrainingData& data, const Hooks& hooks) const;

 private:
  BuiltinTrainee make_builtin(const Group& group, const TrainingData& data) const;
  TrainReport fit(const Group& group, Trainee& trainee, const TrainingData& data, const Hooks& hooks,
                  bool builtin) const;

  double started_at_ = now();
  Context context_;
  TrainOptions options_;
  Placement placement_;
};

}  // namespace shoal
