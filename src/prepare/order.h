#pragma once

#include <cstdint>
#include <vector>

#include "base/permutation.h"
#include "base/range.h"
#include "prepare/host_rows.h"

namespace shoal {

/// Shuffles the rows of one epoch, by mapping each position in the epoch to a row. It permutes blocks of rows, then the
/// rows within each window of blocks, so a reader needs only one window in memory. The order depends on the number of
/// rows, the seed and the epoch alone.
class EpochOrder {
 public:
  static constexpr std::uint64_t kBlockRows = 1024;
  static constexpr std::uint64_t kWindowRows = 256 * kBlockRows;

  EpochOrder(std::uint64_t rows, bool shuffle, std::uint64_t seed, int epoch);

  /// Replaces positions, which rise, with the numbers of the rows that come there.
  void to_rows(std::span<std::uint64_t> positions) const;
  /// Returns the positions of a window whose rows `share` holds, rising. The time taken grows with their number, not
  /// with the window's size.
  std::vector<std::uint64_t> positions_held(Range window, const RowShard& share) const;

  /// Returns how many blocks, in the order of the epoch, should have been prefetched when `position` is reached. Those
  /// are all of its window, and one of the next for each block's worth of rows that has gone by, up to `most_ahead`.
  std::uint64_t blocks_due(std::uint64_t position, std::uint64_t most_ahead) const;
  /// Returns the first block of the window of `position`.
  std::uint64_t first_block(std::uint64_t position) const { return window_of(position).begin / kBlockRows; }
  Range rows_of_block(std::uint64_t place) const;
  Range window_of(std::uint64_t position) const;

 private:
  Permutation order_within(Range window) const { return {window.size(), windows_.at(window.begin / kWindowRows)}; }

  std::uint64_t rows_;
  bool shuffle_;
  Random windows_;
  Permutation blocks_;  ///< This permutes the whole blocks. A last, partial one stays last.
};

/// Returns the positions in an epoch of its batch `index`. The last batch may be short.
inline Range batch_positions(std::size_t rows, std::size_t batch_size, std::size_t index) {
  return {index * batch_size, std::min((index + 1) * batch_size, rows)};
}

}  // namespace shoal
