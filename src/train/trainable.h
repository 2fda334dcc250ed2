#pragma once

#include <cstdint>
#include <memory>

#include "base/file.h"
#include "base/range.h"
#include "comm/replica_group.h"
#include "data/rows.h"
#include "state/snapshot.h"
#include "strategy/accessors.h"
#include "train/metrics.h"
#include "train/outputs.h"

// What the training loop trains. A built-in model is one such thing, and a user's PyTorch module another.

namespace shoal {

struct StepInfo {
  int epoch = 0;
  std::uint64_t steps_taken = 0;          ///< Before this one, since the start of the run.
  std::size_t batch_rows = 0;             ///< Of all replicas together. Gradients are means over these.
  std::span<const std::uint32_t> places;  ///< Of this replica's rows in the batch.
  const Rows* next_rows = nullptr;        ///< Those of its next step, if it looks ahead and the segment has one.
  std::optional<Metrics> last_validation;
  double rate_factor = 1;   ///< What the run's schedule makes of all learning rates.
  float* scores = nullptr;  ///< If set, it gets the score that each row had before the step.

  ReplicaStep replica_step(bool is_retry) const {
    return {steps_taken, static_cast<double>(places.size()) / static_cast<double>(batch_rows), is_retry, rate_factor};
  }
};

/// One replica's part in training. It is made, used and destroyed on that replica's thread.
class Learner {
 public:
  virtual ~Learner() = default;

  virtual bool looks_ahead() const { return false; }
  /// Takes one step and returns the sum of the rows' losses. Unless the workers are free, it does so together with the
  /// other replicas, even if `rows` is empty, and passes at least one barrier.
  virtual double step(const Rows& rows, const StepInfo& info) = 0;
  /// Follows a run of steps on all replicas. After it, all their updates have been applied.
  virtual void flush() {}
  /// All replicas call it at rest. After it, `score` and `Trainable::keep` must see the same model everywhere.
  virtual void align() { flush(); }
  /// At rest, if the trainable has learners that remember: their part of a `Snapshot`.
  virtual std::string worker_state() { return {}; }
  /// At rest, in a run that is profiled: a trace of its own that it has made since the last call.
  virtual std::string take_trace() { return {}; }
  /// Fills in the outputs of `range`, whose `rows` these are. Replicas get different numbers of such calls.
  virtual void score(const Rows& rows, Range range, const Outputs& outputs) = 0;
  /// Follows them on every replica, for one that the others need while they score.
  virtual void end_scoring() {}
};

/// The model as a whole. It is made before the workers start, and keeps what they share in the group's arena. All but
/// `make_learner` is called on the first host's supervisor, while the replicas rest.
class Trainable {
 public:
  virtual ~Trainable() = default;

  /// Whether its learners hold state that the exchange does not. Each worker then has one replica.
  virtual bool has_worker_state() const { return false; }
  /// What must not have changed when a run goes on, beyond its options: a JSON object, or nothing.
  virtual std::string describe() const { return {}; }
  /// Rearranges a snapshot that was taken under any strategy for the present one.
  virtual void adapt(Snapshot& /*snapshot*/) {}
  /// On every host, before the workers start: what the workers of a snapshot remembered, or nothing.
  virtual void restore(const std::vector<std::string>& /*learners*/) {}

  virtual std::unique_ptr<Learner> make_learner(std::size_t replica) = 0;
  /// Of its scores. Replicas ask too.
  virtual Scale scale() const { return Scale::kLogit; }
  /// Adds some of the validation rows. Unless overridden, each one's output is its score.
  virtual void measure(const Scored& scored, MetricsAccumulator& metrics) {
    metrics.add({scored.outputs.data, scored.outputs.rows}, scored.targets());
  }
  /// Makes the present weights the result of the run.
  virtual void keep() = 0;
  /// Makes a model that `save` wrote the result instead. The workers are gone by then.
  virtual void adopt(const fs::path& folder) = 0;
  /// Writes the result as a model folder. Another thread may call it during training.
  virtual void save(const fs::path& folder, bool overwrite) const = 0;
};

}  // namespace shoal
