#pragma once

#include <cstdint>
#include <optional>

#include "comm/lost.h"
#include "shoal/options.h"

namespace shoal {

void check(const RecoveryOptions& options, int workers);

/// Decides whether a run goes on after a loss, and with how many workers. Times are seconds on any one clock.
class Recovery {
 public:
  Recovery(const RecoveryOptions& options, std::size_t most_workers);

  std::size_t workers() const { return workers_; }
  int restarts() const { return restarts_; }
  /// For restarts that were counted elsewhere.
  void count_from(int restarts) { restarts_ = restarts; }

  /// Throws a `WorkerError` if the run must end. With `may_shrink`, it goes on without a worker that cannot be
  /// replaced: one for which there is no room, or one more that is lost within the cool-down.
  void after_loss(const WorkerLost& loss, bool may_shrink, double now);
  /// For workers that a launcher starts: so many have come.
  void found(std::size_t workers, double now);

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
  int losses_there_ = 0;
  bool has_grown_ = false;  ///< And lost nobody since.
  std::optional<double> changed_at_;
  double pause_;
  double grows_at_ = 0;
};

}  // namespace shoal
