#pragma once

#include <cstdint>
#include <vector>

#include "base/random.h"
#include "base/range.h"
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
  /// Makes `batch` the rows of `all` that come at `positions`.
  void gather(const Rows& all, Range positions, std::vector<std::uint64_t>& scratch, Rows& batch) const;

 private:
  std::uint64_t rows_;
  bool shuffle_;
  Random windows_;
  Permutation blocks_;  ///< Of the whole blocks. A last, partial one stays last.
};

/// The positions in an epoch of its batch `index`. The last batch may be short.
inline Range batch_positions(std::size_t rows, std::size_t batch_size, std::size_t index) {
  return {index * batch_size, std::min((index + 1) * batch_size, rows)};
}

/// Picks `count` of `total` rows at random. `rows` are those from `first` on, and their picked ones move to the result.
/// Both keep their order.
Rows hold_out(Rows& rows, std::size_t count, std::uint64_t seed, std::uint64_t first, std::uint64_t total);
inline Rows hold_out(Rows& rows, std::size_t count, std::uint64_t seed) {
  return hold_out(rows, count, seed, 0, rows.size());
}

/// A `fraction` of `rows`, rounded down.
std::size_t fraction_of(std::size_t rows, double fraction);

}  // namespace shoal
