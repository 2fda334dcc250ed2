#pragma once

#include <cstdint>
#include <memory>

#include "base/file.h"
#include "base/range.h"
#include "comm/replica_group.h"
#include "data/rows.h"
#include "metrics/task_metrics.h"
#include "state/snapshot.h"
#include "strategy/accessors.h"
#include "train/outputs.h"

// The training loop trains any `Trainable`. A built-in model is one, and a user's PyTorch module is another.

namespace shoal {

/// What a learner is told about a training step, besides its rows.
struct StepInfo {
  int epoch = 0;
  std::uint64_t steps_taken = 0;          ///< The steps that the run took before this one.
  std::size_t batch_rows = 0;             ///< The rows of all replicas together. Gradients are means over these.
  std::span<const std::uint32_t> places;  ///< The position of each of this replica's rows in the batch.
  /// The rows of the next step, if the learner looks ahead and the segment has one.
  const Rows* next_rows = nullptr;
  LastValidation last_validation;
  double rate_factor = 1;       ///< The factor by which the run's schedule multiplies all learning rates.
  float* scores = nullptr;      ///< If set, it gets the scores that each row had before the step.
  bool is_progressive = false;  ///< Whether the other replicas want scores, even if this one has no rows.

  ReplicaStep replica_step(bool is_retry) const {
    return {steps_taken, static_cast<double>(places.size()) / static_cast<double>(batch_rows), is_retry, rate_factor};
  }
};

/// Takes the training steps and scores the validation rows of one replica. It is made, used and destroyed on that
/// replica's thread.
class Learner {
 public:
  virtual ~Learner() = default;

  virtual bool looks_ahead() const { return false; }

  /// Returns how many other threads are to gather the learner's batches ahead. They call `stage` with each.
  virtual std::size_t input_threads() const { return 0; }
  virtual void stage(const Rows& /*rows*/, std::span<const std::uint32_t> /*places*/, std::uint64_t /*steps_taken*/) {}
  /// Takes one step and returns the sum of the rows' losses. Unless training is fully asynchronous, it does so together
  /// with the other replicas, even if `rows` is empty, and passes at least one barrier.
  virtual double step(const Rows& rows, const StepInfo& info) = 0;
  /// On a device, `step` only begins a step, and returns the loss of an earlier one that has finished, or 0. This waits
  /// for the earliest step that has not, and returns its loss.
  virtual std::optional<double> finish_step() { return std::nullopt; }
  /// Waits until the updates of all replicas have been applied. They all call it after a run of steps.
  virtual void flush() {}
  /// Makes `score` and `Trainable::keep` see the same model everywhere. All replicas call it between segments.
  virtual void synchronize() { flush(); }
  /// Returns the learner's part of a `Snapshot`. It is called between segments, if the trainable has worker state.
  virtual std::string worker_state() { return {}; }
  /// Returns a trace that the learner has made since the last call. It is called between segments, in a profiled run.
  virtual std::string take_trace() { return {}; }
  /// Comes before the calls of `score` on every replica.
  virtual void begin_scoring() {}
  /// Fills in the outputs of `range`, whose `rows` these are. Replicas get different numbers of such calls.
  virtual void score(const Rows& rows, Range range, const Outputs& outputs) = 0;
  /// Follows the calls of `score` on every replica, for a learner that the others need while they score.
  virtual void end_scoring() {}
};

/// A model that the training loop can train: it makes a learner for each replica, and keeps and saves the result.
///
/// It is made before the workers start, and keeps what they share in the group's arena. Unless noted, its methods are
/// called in the first host's supervisor, while the replicas are idle.
class Trainable {
 public:
  virtual ~Trainable() = default;

  /// Returns whether the learners hold state that the exchange does not. Each worker then has one replica.
  virtual bool has_worker_state() const { return false; }
  /// Returns whether the exchange is out of date until the learners synchronize, as it is while they train on devices.
  virtual bool must_synchronize() const { return false; }
  /// Returns whether even a single worker must be a process of its own.
  virtual bool needs_forks() const { return false; }
  /// Returns what must not have changed when a run is resumed, beyond its options: a JSON object, or an empty string.
  virtual std::string describe() const { return {}; }
  /// Rearranges a snapshot that was taken under any strategy for the present one.
  virtual void adapt(Snapshot& /*snapshot*/) {}
  /// Takes the workers' states from a snapshot, or none. It is called on every host, before the workers start.
  virtual void restore(const std::vector<std::string>& /*worker_states*/) {}

  /// Makes a replica's learner. It is called on that replica's thread.
  virtual std::unique_ptr<Learner> make_learner(std::size_t replica) = 0;
  /// Returns what the model's scores mean for each label. Replicas call it too.
  virtual Heads heads() const { return {Head()}; }
  /// Adds some of a host's validation rows to `metrics`, on that host. By default, a row's outputs are its scores.
  virtual void measure(const Scored& scored, TaskMetrics& metrics) { metrics.add(scored.scores(), scored.targets()); }
  /// Returns the metrics of the rows that `measure` has got on all hosts since the last call. They all call it.
  virtual Metrics finish_measuring(TaskMetrics& metrics, const Hosts& hosts) { return metrics.finish(hosts); }
  /// Gives the heads that `keep` is to use from now on, which differ from `heads` in their Platt scaling.
  virtual void calibrate(const Heads& /*calibrated*/) {}
  /// Makes the present weights the result of the run.
  virtual void keep() = 0;
  /// Makes a model that `save` wrote the result instead. The workers are gone by then.
  virtual void adopt(const fs::path& folder) = 0;
  /// Writes the result as a model folder. Another thread may call it during training.
  virtual void save(const fs::path& folder, bool overwrite) const = 0;
};

}  // namespace shoal
