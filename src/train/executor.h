#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "comm/meter.h"
#include "embedding/page.h"
#include "optim/schedule.h"
#include "shoal/results.h"
#include "train/metrics.h"
#include "train/outputs.h"
#include "train/profile.h"

namespace shoal {

/// Steps in a row, within one epoch.
struct Segment {
  int epoch = 0;
  std::uint64_t steps_taken = 0;  ///< Before it, since the start of the run.
  std::uint64_t first_batch = 0;  ///< In the epoch.
  std::uint64_t batches = 0;      ///< With none, the replicas only align their models.
  std::optional<Metrics> last_validation;
  Schedule schedule;
};

/// What has been done of a segment, by all workers together.
struct SegmentStats {
  std::uint64_t steps = 0;
  std::uint64_t rows = 0;
  double loss = 0;           ///< Summed over the rows.
  double first_step_at = 0;  ///< The time at which the run's first step ended.
  bool stopped = false;      ///< Whether someone asked to end the run.
  CounterValues counters;    ///< Since the workers started.

  /// Adds another host's, whose clock is not this one's.
  void add_host(const SegmentStats& other) {
    steps += other.steps;
    rows += other.rows;
    loss += other.loss;
    stopped |= other.stopped;
    add(other.counters, counters);
  }
};

/// The workers, as the training loop sees them. A call returns when all have done their part, or throws the
/// first error that any of them met.
class Executor {
 public:
  virtual ~Executor() = default;

  /// Calls `on_progress` many times a second. When it returns true, all workers stop after the same step.
  virtual SegmentStats train(const Segment& segment, const std::function<bool(const SegmentStats&)>& on_progress) = 0;
  /// The metrics of the last segment's rows, each scored before it was trained on. The run must be progressive.
  virtual Histogram progressive() = 0;
  /// How each replica spent the last segment. The run must be profiled.
  virtual std::vector<ReplicaProfile> take_times() = 0;
  /// Scores all validation rows. `use` gets each host's in order, a few at a time.
  virtual void score(const std::function<void(const Scored&)>& use) = 0;

  /// What this host's workers remember, for a mark. The other hosts' keepers are told to join that.
  virtual std::vector<std::string> worker_state(std::uint64_t steps_taken) = 0;
  /// Tells the other hosts' keepers to join a checkpoint.
  virtual void request_checkpoint_rows(ReadMode /*read_mode*/) {}
};

}  // namespace shoal
