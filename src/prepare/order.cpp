#include "prepare/order.h"

#include <algorithm>
#include <bit>
#include <vector>

namespace shoal {

EpochOrder::EpochOrder(std::uint64_t rows, bool shuffle, std::uint64_t seed, int epoch)
    : rows_(rows),
      shuffle_(shuffle),
      windows_(Random(seed, Stream::kWindow).at(static_cast<std::uint64_t>(epoch))),
      blocks_(rows / kBlockRows, Random(seed, Stream::kBlocks).at(static_cast<std::uint64_t>(epoch))) {}

Range EpochOrder::window_of(std::uint64_t position) const {
  if (!shuffle_)
    return {position / kBlockRows * kBlockRows, std::min<std::uint64_t>(round_up(position + 1, kBlockRows), rows_)};
  // The last window also takes the rest. On its own, a short one would end the epoch on a few blocks.
  const std::uint64_t last = std::max<std::uint64_t>(rows_ / kWindowRows, 1) - 1;
  const std::uint64_t window = std::min(position / kWindowRows, last);
  return {window * kWindowRows, window == last ? rows_ : (window + 1) * kWindowRows};
}

void EpochOrder::to_rows(std::span<std::uint64_t> positions) const {
  std::vector<std::uint64_t> blocks;
  const std::uint64_t in_whole_blocks = rows_ / kBlockRows * kBlockRows;
  while (shuffle_ && !positions.empty()) {
    const Range window = window_of(positions[0]);
    const std::span<std::uint64_t> places(positions.begin(), std::ranges::lower_bound(positions, window.end));
    positions = positions.subspan(places.size());
    for (std::uint64_t& place : places) place -= window.begin;
    order_within(window).apply(places);
    blocks.clear();
    for (std::uint64_t& place : places) {
      place += window.begin;
      if (place < in_whole_blocks) blocks.push_back(place / kBlockRows);
    }
    blocks_.apply(blocks);
    for (auto block = blocks.begin(); std::uint64_t & place : places) {
      if (place < in_whole_blocks) place = *block++ * kBlockRows + place % kBlockRows;
    }
  }
}

std::vector<std::uint64_t> EpochOrder::positions_held(Range window, const RowShard& share) const {
  std::vector<std::uint64_t> held;
  for (std::uint64_t first = window.begin; first < window.end; first += kBlockRows) {
    const Range rows = rows_of_block(first / kBlockRows);
    for (std::uint64_t own = share.count_before(rows.begin), end = share.count_before(rows.end); own < end; ++own)
      held.push_back(first - window.begin + share.row_at(own) - rows.begin);
  }
  if (shuffle_) order_within(window).undo(held);

  // A bit set sorts the positions.
  std::vector<std::uint64_t> words(divide_up(window.size(), 64));
  for (const std::uint64_t place : held) words[place / 64] |= 1ULL << (place % 64);
  auto next = held.begin();
  for (std::size_t i = 0; i < words.size(); ++i) {
    for (std::uint64_t word = words[i]; word != 0; word &= word - 1)
      *next++ = window.begin + i * 64 + static_cast<std::uint64_t>(std::countr_zero(word));
  }
  return held;
}

std::uint64_t EpochOrder::blocks_due(std::uint64_t position, std::uint64_t most_ahead) const {
  constexpr std::uint64_t kHeadStart = 16;
  const Range window = window_of(position);
  const std::uint64_t ahead = std::min(kHeadStart + (position - window.begin) / kBlockRows, most_ahead);
  return std::min<std::uint64_t>(divide_up(window.end, kBlockRows) + ahead, divide_up(rows_, kBlockRows));
}

Range EpochOrder::rows_of_block(std::uint64_t place) const {
  const std::uint64_t first = (shuffle_ && place < rows_ / kBlockRows ? blocks_(place) : place) * kBlockRows;
  return {first, std::min(first + kBlockRows, rows_)};
}

}  // namespace shoal
