#pragma once

#include <algorithm>
#include <cstdint>

namespace shoal {

/// Records how often and how recently a table row was used, for admission, eviction, averaging and decay.
/// Checkpoints store both words as floats, and as such they are finite.
struct Usage {
  static constexpr std::uint32_t kMost = 0x7F000000;
  /// This count marks a row whose first part does not learn, and that is never evicted.
  static constexpr std::uint32_t kFrozen = 0x80000000;

  static constexpr Usage first(std::uint64_t steps_taken) {
    return {1, static_cast<std::uint32_t>(std::min<std::uint64_t>(steps_taken + 1, std::uint64_t{kMost}))};
  }
  /// Counts a use. A step counts once, in however many updates it comes.
  constexpr void touch(std::uint64_t steps_taken) {
    const std::uint32_t step = first(steps_taken).last;
    if (step != last && count < kMost) ++count;
    last = std::max(last, step);
  }

  std::uint32_t count = 0;  ///< This many batches had the row.
  std::uint32_t last = 0;   ///< This is the latest of those steps, counted from 1.
};

}  // namespace shoal
