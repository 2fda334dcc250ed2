#pragma once

#include <cstdint>
#include <functional>

#include "comm/meter.h"
#include "kernels/matrix.h"
#include "shoal/results.h"

namespace shoal {

/// Steps in a row, within one epoch.
struct Segment {
  int epoch = 0;
  std::uint64_t steps_taken = 0;  ///< Before it, since the start of the run.
  std::uint64_t first_batch = 0;  ///< In the epoch.
  std::uint64_t batches = 0;
  std::optional<Metrics> last_validation;
};

/// What has been done of a segment, by all workers together.
struct Tally {
  std::uint64_t steps = 0;
  std::uint64_t rows = 0;
  double loss = 0;           ///< Summed over the rows.
  double first_step_at = 0;  ///< The time at which the run's first step ended.
  bool stopped = false;      ///< Whether someone asked to end the run.
  Readings readings;         ///< Since the workers started.

  /// Adds another host's, whose clock is not this one's.
  void add_host(const Tally& other) {
    steps += other.steps;
    rows += other.rows;
    loss += other.loss;
    stopped |= other.stopped;
    add(other.readings, readings);
  }
};

/// The workers, as the training loop sees them. A call returns when all have done their part, or throws the
/// first error that any of them met.
class Team {
 public:
  virtual ~Team() = default;

  /// Calls `watch` many times a second. When it returns true, all workers stop after the same step.
  virtual Tally train(const Segment& segment, const std::function<bool(const Tally&)>& watch) = 0;
  /// The outputs for all validation rows, in order. They last until the next call.
  virtual kernels::ConstMatrix score() = 0;
};

}  // namespace shoal
