#include "embedding/frozen_table.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <numeric>

#include "base/parallel.h"
#include "shoal/error.h"

namespace shoal {

FrozenTable::Directory::Directory(std::size_t keys)
    : shift(64 - std::bit_width(std::max<std::size_t>(keys / 4, 1))), starts((std::size_t{1} << (64 - shift)) + 1) {}

void FrozenTable::Directory::accumulate() { std::partial_sum(starts.begin(), starts.end(), starts.begin()); }

FrozenTable::FrozenTable(std::size_t width, std::vector<Part> parts) : width_(width), parts_(std::move(parts)) {
  for (const Part& part : parts_) {
    Directory& directory = directories_.emplace_back(part.keys.size());
    for (const std::uint64_t key : part.keys) ++directory.starts[directory.bucket(key) + 1];
    directory.accumulate();
  }
}

template <typename Row>
FrozenTable::Part FrozenTable::sorted_copy(std::size_t rows, std::size_t width, const Row& row) {
  // Sort by top bits into runs that fit a cache, then sort each run.
  constexpr std::size_t kRunRows = 256;
  Directory runs(rows / kRunRows);
  for (std::size_t i = 0; i < rows; ++i) ++runs.starts[runs.bucket(row(i).first) + 1];
  runs.accumulate();
  struct Entry {
    std::uint64_t key;
    const float* weights;
  };
  Buffer<Entry> order(rows);
  for (std::size_t i = 0; i < rows; ++i) {
    const auto [key, weights] = row(i);
    order[runs.starts[runs.bucket(key)]++] = {key, weights};
  }
  Entry* first = order.begin();
  for (const std::uint32_t end : runs.starts) {
    std::sort(first, order.begin() + end, [](const Entry& a, const Entry& b) { return a.key < b.key; });
    first = order.begin() + end;
  }

  constexpr std::size_t kAhead = 16;
  const auto storage = std::make_shared<std::pair<Buffer<std::uint64_t>, Buffer<float>>>(rows, rows * width);
  auto& [keys, weights] = *storage;
  for (std::size_t i = 0; i < rows; ++i) {
    if (i + kAhead < rows) prefetch(order[i + kAhead].weights, width * sizeof(float));
    keys[i] = order[i].key;
    std::copy_n(order[i].weights, width, weights.data() + i * width);
  }
  return {keys, weights, storage};
}

FrozenTable FrozenTable::copy_of(const GrowingTable& table, std::size_t threads) {
  std::vector<Part> parts(table.shards());
  parallel_for(parts.size(), threads, [&](std::size_t shard) {
    parts[shard] = sorted_copy(table.rows(shard), table.width(), [&](std::size_t i) { return table.row(shard, i); });
  });
  return {table.width(), std::move(parts)};
}

FrozenTable FrozenTable::from_rows(std::span<const std::uint64_t> keys, std::span<const float> weights,
                                   std::size_t width) {
  if (weights.size() != keys.size() * width)
    throw InputError(fmt::format("a table needs {} weights for each of its {} ids.", width, keys.size()));
  Part part =
      sorted_copy(keys.size(), width, [&](std::size_t i) { return std::pair(keys[i], weights.data() + i * width); });
  if (!is_valid_part(part.keys, 0, 1)) throw InputError("a table cannot hold an id twice.");
  return {width, {std::move(part)}};
}

bool FrozenTable::is_valid_part(std::span<const std::uint64_t> keys, std::size_t index, std::size_t parts) {
  return keys.size() <= UINT32_MAX &&
         std::adjacent_find(keys.begin(), keys.end(), std::greater_equal()) == keys.end() &&
         std::all_of(keys.begin(), keys.end(), [&](std::uint64_t key) { return shard_of(key, parts) == index; });
}

void FrozenTable::find(std::span<const std::uint64_t> keys, const float** rows) const {
  const auto run_of = [&](std::uint64_t key) {
    const std::size_t part = shard_of(key, parts_.size());
    return std::pair(&parts_[part], &directories_[part].starts[directories_[part].bucket(key)]);
  };
  for (const std::uint64_t key : keys) __builtin_prefetch(run_of(key).second);
  for (const std::uint64_t key : keys) {
    const auto [part, run] = run_of(key);
    __builtin_prefetch(part->keys.data() + run[0]);
  }
  for (std::size_t i = 0; i < keys.size(); ++i) {
    const auto [part, run] = run_of(keys[i]);
    std::size_t at = run[0];
    while (at < run[1] && part->keys[at] != keys[i]) ++at;
    rows[i] = at < run[1] ? part->weights.data() + at * width_ : nullptr;
    if (rows[i] != nullptr) prefetch(rows[i], width_ * sizeof(float));
  }
}

void FrozenTable::copy_rows(std::uint64_t* keys, float* weights) const {
  for (const Part& part : parts_) {
    keys = std::copy(part.keys.begin(), part.keys.end(), keys);
    weights = std::copy(part.weights.begin(), part.weights.end(), weights);
  }
}

std::uint64_t FrozenTable::rows() const {
  std::uint64_t total = 0;
  for (const Part& part : parts_) total += part.keys.size();
  return total;
}

}  // namespace shoal
