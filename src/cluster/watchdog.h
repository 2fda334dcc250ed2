#pragma once

#include <cstdint>
#include <utility>

#include "base/clock.h"

namespace shoal {

/// Measures how long a progress counter has stood still. Time between distant observations does not count: a run that
/// was suspended as a whole, by Ctrl-Z or a laptop's lid, has not stalled.
class Watchdog {
 public:
  /// Returns the seconds for which `count` has not changed. Call it many times a second.
  double observe(std::uint64_t count) {
    constexpr double kLongestGap = 0.2;
    const double before = std::exchange(observed_at_, now());
    seconds_ = std::exchange(count_, count) == count ? seconds_ + std::min(observed_at_ - before, kLongestGap) : 0;
    return seconds_;
  }

  double seconds() const { return seconds_; }

 private:
  std::uint64_t count_ = 0;
  double seconds_ = 0;
  double observed_at_ = now();
};

}  // namespace shoal
