#pragma once

#include <cstdint>

#include "base/random.h"
#include "data/rows.h"

namespace shoal {

/// The order of the rows in one epoch. It permutes blocks, then the rows within each window of blocks, so a
/// reader needs only one window in memory. It depends on the number of rows, the seed and the epoch alone.
class EpochOrder {
 public:
  static constexpr std::uint64_t kBlockRows = 1024;
  static constexpr std::uint64_t kWindowRows = 256 * kBlockRows;

  EpochOrder(std::uint64_t rows, bool shuffle, std::uint64_t seed, int epoch);

  /// The number of the row that comes at `position`.
  std::uint64_t operator[](std::uint64_t position) const;

 private:
  std::uint64_t rows_;
  bool shuffle_;
  Random windows_;
  Permutation blocks_;  ///< Of the whole blocks. A last, partial one stays last.
};

/// Moves a random `fraction` of `rows`, rounded down, to the result. Both keep their order.
Rows hold_out(Rows& rows, double fraction, std::uint64_t seed);

}  // namespace shoal
