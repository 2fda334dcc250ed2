#include "embedding/lookup.h"

#include <numeric>

namespace shoal {

void Lookup::set_keys(std::span<const std::uint64_t> keys, Sharding shards) {
  unique_.assign(keys);
  const std::span<const std::uint32_t> firsts = unique_.firsts();

  // This is a counting sort. Each shard's cursor starts one place ahead of its start, and ends as the next shard's.
  shard_starts_.assign(shards.count + 2, 0);
  scratch_.resize(firsts.size());
  for (std::size_t i = 0; i < firsts.size(); ++i) scratch_[i] = static_cast<std::uint32_t>(shards.of(keys[firsts[i]]));
  for (const std::uint32_t shard : scratch_) ++shard_starts_[shard + 2];
  std::partial_sum(shard_starts_.begin(), shard_starts_.end(), shard_starts_.begin());
  for (std::uint32_t& slot : scratch_) slot = shard_starts_[slot + 1]++;
  shard_starts_.pop_back();
  keys_.resize(firsts.size());
  for (std::size_t i = 0; i < firsts.size(); ++i) keys_[scratch_[i]] = keys[firsts[i]];
  slots_.resize(keys.size());
  std::ranges::transform(unique_.numbers(), slots_.begin(), [&](std::uint32_t number) { return scratch_[number]; });
  found_.resize(keys_.size());
  std::fill(found_.begin(), found_.end(), nullptr);
}

void Lookup::fetch_fallbacks(const EmbeddingTable& table, std::span<const std::uint64_t> fallbacks) {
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
}

}  // namespace shoal
