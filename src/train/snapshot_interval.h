#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include "base/clock.h"

namespace shoal {

/// Decides how often the workers pause for a snapshot. A failure loses the work since the last snapshot, so snapshots
/// come as often as they can while they take only a small share of the time.
class SnapshotInterval {
 public:
  SnapshotInterval(double least_seconds, double most_seconds)
      : least_(std::min(least_seconds, most_seconds)), most_(most_seconds) {}

  double seconds() const {
    constexpr double kWorkForEachSnapshot = 50;
    return std::clamp(kWorkForEachSnapshot * std::min(cost_, cost_before_), least_, most_);
  }

  /// Returns a number of steps that should take about `seconds()`. Call `record_pause` after them.
  std::uint64_t steps_ahead(std::uint64_t steps_taken) {
    began_ = {steps_taken, now()};
    return ahead_;
  }

  void record_pause(std::uint64_t steps_taken) {
    constexpr double kMostGrowth = 16;
    const auto [first, start] = std::exchange(began_, {UINT64_MAX, 0});
    if (steps_taken <= first) return;
    const double fitting = static_cast<double>(steps_taken - first) * seconds() / (now() - start);
    ahead_ = static_cast<std::uint64_t>(std::clamp(fitting, 1.0, kMostGrowth * static_cast<double>(ahead_)));
  }

  bool is_due() const { return now() >= taken_at_ + 0.7 * seconds(); }

  void record_snapshot(double began_at) {
    taken_at_ = now();
    cost_before_ = std::exchange(cost_, taken_at_ - began_at);
  }

 private:
  double least_;
  double most_;
  std::uint64_t ahead_ = 1;
  std::pair<std::uint64_t, double> began_{UINT64_MAX, 0};
  double taken_at_ = now();
  double cost_ = 0;
  /// The cost of the snapshot before the last. One slow snapshot says little: a worker may have been suspended.
  double cost_before_ = 0;
};

}  // namespace shoal
