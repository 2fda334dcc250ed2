#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "comm/meter.h"
#include "embedding/page.h"
#include "metrics/metrics.h"
#include "optim/schedule.h"
#include "shoal/results.h"
#include "train/outputs.h"
#include "train/profile.h"
#include "train/validation.h"

namespace shoal {

/// A run of consecutive training steps within one epoch, which the workers take without a pause.
struct Segment {
  int epoch = 0;
  std::uint64_t steps_taken = 0;  ///< The steps that the run took before the segment.
  std::uint64_t first_batch = 0;  ///< The segment's first batch, counted in its epoch.
  std::uint64_t batches = 0;      ///< With no batches, the replicas only synchronize their models.
  LastValidation last_validation;
  Schedule schedule;
};

/// The steps, rows, loss and traffic of a segment so far, for all workers together.
struct SegmentStats {
  std::uint64_t steps = 0;
  std::uint64_t rows = 0;
  double loss = 0;           ///< The sum of the rows' losses.
  double first_step_at = 0;  ///< The time at which the run's first step ended.
  bool stopped = false;      ///< Whether someone asked to end the run.
  CounterValues counters;    ///< The counters since the workers started.

  /// Adds another host's figures, but not its times, which are on another clock.
  void add_host(const SegmentStats& other) {
    steps += other.steps;
    rows += other.rows;
    loss += other.loss;
    stopped |= other.stopped;
    add(other.counters, counters);
  }
};

/// Runs the training loop's commands on the workers. A call returns when all have done their part, or throws the first
/// error that any of them met.
class Executor {
 public:
  virtual ~Executor() = default;

  /// Takes a segment's steps, and calls `on_progress` many times a second. When that returns true, all workers stop
  /// after the same step.
  virtual SegmentStats train(const Segment& segment, const std::function<bool(const SegmentStats&)>& on_progress) = 0;
  /// Returns each label's metrics of the last segment's rows, which were scored before they were trained on. The run
  /// must be progressive.
  virtual std::vector<Histogram> progressive() = 0;
  /// Returns how each replica spent the last segment. The run must be profiled.
  virtual std::vector<ReplicaProfile> take_times() = 0;
  /// Scores and measures all validation rows.
  virtual ValidationResult validate(const ValidationRequest& request) = 0;

  /// Returns the state that only this host's workers hold, for a snapshot. It tells the other hosts to join that
  /// snapshot.
  virtual std::vector<std::string> worker_state(std::uint64_t steps_taken) = 0;
  /// Tells the other hosts to write their table rows for a checkpoint.
  virtual void request_checkpoint_rows(ReadMode /*read_mode*/) {}
};

}  // namespace shoal
