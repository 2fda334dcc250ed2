#include "embedding/lookup.h"

#include <numeric>

namespace shoal {

void Lookup::set_keys(std::span<const std::uint64_t> keys, Sharding shards) {
  index_.reset(keys.size());
  slots_.resize(keys.size());
  for (std::size_t i = 0; i < keys.size(); ++i) slots_[i] = index_.insert(keys[i]);

  // A counting sort. Each shard's cursor starts one place ahead of its start, and ends as the next shard's.
  const std::span<const std::uint64_t> distinct = index_.keys();
  shard_starts_.assign(shards.count + 2, 0);
  for (const std::uint64_t key : distinct) ++shard_starts_[shards.of(key) + 2];
  std::partial_sum(shard_starts_.begin(), shard_starts_.end(), shard_starts_.begin());
  keys_.resize(distinct.size());
  scratch_.resize(distinct.size());
  for (std::size_t i = 0; i < distinct.size(); ++i) {
    scratch_[i] = shard_starts_[shards.of(distinct[i]) + 1]++;
    keys_[scratch_[i]] = distinct[i];
  }
  shard_starts_.pop_back();
  for (std::uint32_t& slot : slots_) slot = scratch_[slot];
  found_.resize(keys_.size());
  std::fill(found_.begin(), found_.end(), nullptr);
}

void Lookup::fetch_for_scoring(const Table& table, std::span<const std::uint64_t> keys,
                               std::span<const std::uint64_t> fallbacks) {
  set_keys(keys);
  Buffer<std::uint32_t>& columns = scratch_;
  for (std::size_t at = 0; at < keys.size(); at += fallbacks.size()) {
    for (std::uint32_t column = 0; column < fallbacks.size(); ++column) columns[slots_[at + column]] = column;
  }
  fallback_rows_.resize(fallbacks.size());
  table.find(fallbacks, fallback_rows_.data());
  const std::size_t width = table.width();
  fallback_weights_.resize(fallbacks.size() * width);
  for (std::size_t column = 0; column < fallbacks.size(); ++column) {
    float* weights = fallback_weights_.data() + column * width;
    if (const void* row = fallback_rows_[column]) {
      table.shape().read(row, width, weights);
    } else {
      std::fill_n(weights, width, 0.0F);
    }
  }
  fetch(table, [&](std::size_t slot, float* weights) {
    std::copy_n(fallback_weights_.data() + columns[slot] * width, width, weights);
  });
}

}  // namespace shoal
