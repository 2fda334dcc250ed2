#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "base/host_device.h"

namespace shoal {

/// The rule of a moving average of weights. After step s, counted from 1, the average moves towards the weights by the
/// share max(1 / horizon, 4 / (s + 3)). The second term lets it forget the first weights quickly.
///
/// An average is stored as its *offset* from the weights. That starts at 0, stays there for weights that never change,
/// and only shrinks in the steps that leave a weight alone, so those steps can be made up for later.
class MovingAverage {
 public:
  /// `horizon` is in steps. With 1 or less, the average is the weights.
  explicit MovingAverage(double horizon)
      : last_early_step_(static_cast<std::uint64_t>(4 * std::max(horizon, 1.0) - 3)),
        log_retained_(static_cast<float>(std::log1p(-1 / std::max(horizon, 1.0)))) {}

  /// Returns the product of 1 - share over the steps after `from`, up to and including `to`.
  SHOAL_HOST_DEVICE float retained(std::uint64_t from, std::uint64_t to) const {
    if (to <= from) return 1;
    // The early steps give the factors (s - 1) / (s + 3), of which all but four cancel at each end.
    const auto four_factors = [this](std::uint64_t step) {
      const auto first = static_cast<double>(std::min(step, last_early_step_));
      return first * (first + 1) * (first + 2) * (first + 3);
    };
    const auto early = static_cast<float>(four_factors(from) / four_factors(to));
    if (to <= last_early_step_) return early;
    return early * std::exp(static_cast<float>(to - std::max(from, last_early_step_)) * log_retained_);
  }

 private:
  std::uint64_t last_early_step_;  ///< Up to this step, the share is 4 / (s + 3).
  float log_retained_;             ///< This is the logarithm of 1 - share in each later step.
};

}  // namespace shoal
