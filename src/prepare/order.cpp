#include "prepare/order.h"

#include <algorithm>
#include <vector>

namespace shoal {

EpochOrder::EpochOrder(std::uint64_t rows, bool shuffle, std::uint64_t seed, int epoch)
    : rows_(rows),
      shuffle_(shuffle),
      windows_(Random(seed, Stream::kWindow).at(static_cast<std::uint64_t>(epoch))),
      blocks_(rows / kBlockRows, Random(seed, Stream::kBlocks).at(static_cast<std::uint64_t>(epoch))) {}

Range EpochOrder::window_of(std::uint64_t position) const {
  if (!shuffle_) return {position / kBlockRows * kBlockRows, std::min(round_up(position + 1, kBlockRows), rows_)};
  // The last window also takes the rest. On its own, a short one would end the epoch on a few blocks.
  const std::uint64_t last = std::max<std::uint64_t>(rows_ / kWindowRows, 1) - 1;
  const std::uint64_t window = std::min(position / kWindowRows, last);
  return {window * kWindowRows, window == last ? rows_ : (window + 1) * kWindowRows};
}

std::uint64_t EpochOrder::operator[](std::uint64_t position) const {
  if (!shuffle_) return position;
  const Range window = window_of(position);
  const Permutation within(window.size(), windows_.at(window.begin / kWindowRows));
  const std::uint64_t place = window.begin + within(position - window.begin);
  return rows_of_block(place / kBlockRows).begin + place % kBlockRows;
}

void EpochOrder::gather(const RowStore& all, Range positions, std::vector<std::uint64_t>& scratch, Rows& batch) const {
  scratch.resize(positions.size());
  for (std::size_t i = 0; i < positions.size(); ++i) scratch[i] = (*this)[positions.begin + i];
  all.gather(scratch, batch);
}

std::uint64_t EpochOrder::blocks_due(std::uint64_t position, std::uint64_t most_ahead) const {
  constexpr std::uint64_t kHeadStart = 16;
  const Range window = window_of(position);
  const std::uint64_t ahead = std::min(kHeadStart + (position - window.begin) / kBlockRows, most_ahead);
  return std::min(divide_up(window.end, kBlockRows) + ahead, divide_up(rows_, kBlockRows));
}

Range EpochOrder::rows_of_block(std::uint64_t place) const {
  const std::uint64_t first = (shuffle_ && place < rows_ / kBlockRows ? blocks_(place) : place) * kBlockRows;
  return {first, std::min(first + kBlockRows, rows_)};
}

}  // namespace shoal
