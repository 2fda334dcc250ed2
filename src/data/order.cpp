#include "data/order.h"

#include <algorithm>
#include <vector>

namespace shoal {

EpochOrder::EpochOrder(std::uint64_t rows, bool shuffle, std::uint64_t seed, int epoch)
    : rows_(rows),
      shuffle_(shuffle),
      windows_(Random(seed, Stream::kWindow).at(static_cast<std::uint64_t>(epoch))),
      blocks_(rows / kBlockRows, Random(seed, Stream::kBlocks).at(static_cast<std::uint64_t>(epoch))) {}

std::uint64_t EpochOrder::operator[](std::uint64_t position) const {
  if (!shuffle_) return position;
  // The last window also takes the rest. On its own, a short one would end the epoch on a few blocks.
  const std::uint64_t last = std::max<std::uint64_t>(rows_ / kWindowRows, 1) - 1;
  const std::uint64_t window = std::min(position / kWindowRows, last);
  const std::uint64_t first = window * kWindowRows;
  const Permutation within(window == last ? rows_ - first : kWindowRows, windows_.at(window));
  const std::uint64_t place = first + within(position - first);
  const std::uint64_t block = place / kBlockRows;
  return block < rows_ / kBlockRows ? blocks_(block) * kBlockRows + place % kBlockRows : place;
}

void EpochOrder::gather(const Rows& all, Range positions, std::vector<std::uint64_t>& scratch, Rows& batch) const {
  scratch.resize(positions.size());
  for (std::size_t i = 0; i < positions.size(); ++i) scratch[i] = (*this)[positions.begin + i];
  batch.gather(all, scratch);
}

std::size_t fraction_of(std::size_t rows, double fraction) {
  // The nudge keeps 0.29 of 100 rows from being 28.
  return static_cast<std::size_t>(fraction * static_cast<double>(rows) + 1e-6);
}

Rows hold_out(Rows& rows, std::size_t count, std::uint64_t seed, std::uint64_t first, std::uint64_t total) {
  Rows held(rows.dense_width, rows.key_width);
  if (count == 0) return held;
  const Permutation order(total, Random(seed, Stream::kSplit));
  std::vector<bool> is_held(rows.size());
  for (std::size_t i = 0; i < count; ++i) {
    if (const std::uint64_t row = order(i) - first; row < rows.size()) is_held[row] = true;
  }

  held.resize(static_cast<std::size_t>(std::count(is_held.begin(), is_held.end(), true)));
  std::size_t kept = 0;
  for (std::size_t row = 0; row < rows.size(); ++row) {
    if (is_held[row]) {
      held.copy_row(row - kept, rows, row);
    } else {
      rows.copy_row(kept++, rows, row);
    }
  }
  rows.resize(kept);
  return held;
}

}  // namespace shoal
