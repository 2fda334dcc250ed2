#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include "base/clock.h"

namespace shoal {

/// How often the workers rest and the model is marked. A failure loses the work since the last mark, so marks come as
/// often as they can while they take only a small share of the time.
class MarkPace {
 public:
  MarkPace(double least_seconds, double most_seconds)
      : least_(std::min(least_seconds, most_seconds)), most_(most_seconds) {}

  double seconds() const {
    constexpr double kWorkForEachMark = 50;
    return std::clamp(kWorkForEachMark * std::min(cost_, cost_before_), least_, most_);
  }

  /// A number of steps that should take about that long. Call `rested` after them.
  std::uint64_t steps_ahead(std::uint64_t steps_taken) {
    began_ = {steps_taken, now()};
    return ahead_;
  }

  void rested(std::uint64_t steps_taken) {
    constexpr double kMostGrowth = 16;
    const auto [first, start] = std::exchange(began_, {UINT64_MAX, 0});
    if (steps_taken <= first) return;
    const double fitting = static_cast<double>(steps_taken - first) * seconds() / (now() - start);
    ahead_ = static_cast<std::uint64_t>(std::clamp(fitting, 1.0, kMostGrowth * static_cast<double>(ahead_)));
  }

  bool is_due() const { return now() >= marked_at_ + 0.7 * seconds(); }

  void marked(double began_at) {
    marked_at_ = now();
    cost_before_ = std::exchange(cost_, marked_at_ - began_at);
  }

 private:
  double least_;
  double most_;
  std::uint64_t ahead_ = 1;
  std::pair<std::uint64_t, double> began_{UINT64_MAX, 0};
  double marked_at_ = now();
  double cost_ = 0;
  double cost_before_ = 0;  ///< One slow mark says little: a worker may have been paused.
};

}  // namespace shoal
