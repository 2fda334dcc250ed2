#pragma once

#include <cstdint>
#include <optional>

#include "comm/lost.h"
#include "shoal/options.h"

namespace shoal {

void check(const RecoveryOptions& options, int workers);

/// The failure and scaling policy: it decides whether a run goes on after a worker is lost, and with how many workers.
/// The engine and Python's controller both use it. Times are seconds on any one clock.
class Recovery {
 public:
  Recovery(const RecoveryOptions& options, std::size_t most_workers);

  std::size_t workers() const { return workers_; }
  int restarts() const { return restarts_; }
  /// Sets the number of restarts so far, when earlier ones were counted elsewhere.
  void count_from(int restarts) { restarts_ = restarts; }

  /// Counts a loss, and throws a `WorkerError` if the run must end. With `may_shrink`, the run goes on without a worker
  /// that cannot be replaced: one that the system has no resources for, or a second one that is lost within the
  /// cool-down.
  void after_loss(const WorkerLost& loss, bool may_shrink, double now);
  /// Notes how many workers have joined, when a launcher starts them.
  void found(std::size_t workers, double now);

  /// Returns whether the run has shrunk, and it is time to try all workers again.
  bool wants_to_grow(double now) const { return workers_ < most_ && now >= grows_at_; }
  void grow(double now);

 private:
  void shrink_to(std::size_t workers, double now);

  RecoveryOptions options_;
  std::size_t least_;
  std::size_t most_;
  std::size_t workers_;
  int restarts_ = 0;
  std::optional<std::uint64_t> lost_at_;  ///< The step of the last loss.
  int losses_at_step_ = 0;                ///< How many losses in a row came at that step.
  bool has_grown_ = false;                ///< Whether the run has grown, and lost no worker since.
  std::optional<double> changed_at_;
  double pause_;  ///< The seconds to wait before growing, which double each time that the run shrinks.
  double grows_at_ = 0;
};

}  // namespace shoal
