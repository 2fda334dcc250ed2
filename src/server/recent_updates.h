#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <vector>

#include "base/range.h"

namespace shoal {

/// Records which of the last few steps updated each key of an embedding table, in fixed memory. Keys that share a slot
/// count as one.
class RecentUpdates {
 public:
  static constexpr std::uint64_t kSteps = 32;

  /// Notes that step `missed.end` updates `key`. Returns how many of the steps in `missed` did so, among the last
  /// `kSteps`.
  std::uint64_t touch(std::uint64_t key, Range missed) {
    Slot& slot = slots_[key >> (64 - kSlotBits)];
    if (missed.end > slot.step) {
      slot.touches = missed.end - slot.step < 64 ? slot.touches << (missed.end - slot.step) : 0;
      slot.step = missed.end;
    }
    // Another worker may be a step or two ahead.
    const std::uint64_t lag = std::min(slot.step - missed.end, kSteps - 1);
    slot.touches |= 1ULL << lag;
    const std::uint64_t window = (1ULL << std::min<std::uint64_t>(missed.size(), kSteps)) - 1;
    return static_cast<std::uint64_t>(std::popcount(slot.touches >> (lag + 1) & window));
  }

 private:
  static constexpr unsigned kSlotBits = 19;

  /// The latest step that updated a key, and a bit mask of the earlier ones that did.
  struct Slot {
    std::uint64_t step = 0;
    std::uint64_t touches = 0;  ///< Bit i is set if the key was updated i steps before `step`.
  };

  std::vector<Slot> slots_ = std::vector<Slot>(1U << kSlotBits);
};

}  // namespace shoal
