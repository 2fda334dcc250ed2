#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

#include "base/buffer.h"
#include "base/range.h"
#include "embedding/growing_table.h"
#include "embedding/unique_keys.h"

namespace shoal {

/// Looks up the embeddings of a batch. It deduplicates the batch's keys, and copies the table row of each distinct key
/// into one small array.
class Lookup {
 public:
  /// Finds the distinct keys, and groups them by their shard.
  void set_keys(std::span<const std::uint64_t> keys, Sharding shards = {});

  /// Returns where to write the keys' weights, for a caller that gets them from elsewhere.
  float* make_room(std::size_t width) {
    weights_.resize(keys_.size() * width);
    return weights_.data();
  }

  /// Copies the keys' weights from `table`. `absent(slot, weights)` fills in those that the table lacks.
  template <typename Absent>
  void fetch(const EmbeddingTable& table, const Absent& absent) {
    const TableShape shape = table.shape();
    const std::size_t width = shape.width;
    make_room(width);
    for (std::size_t first = 0, count = 0; first < keys_.size(); first += count) {
      count = std::min(table.group(), keys_.size() - first);
      table.find({keys_.data() + first, count}, found_.data() + first);
      for (std::size_t slot = first; slot < first + count; ++slot) {
        if (found_[slot] != nullptr) {
          shape.read(found_[slot], width, weights_.data() + slot * width);
        } else {
          absent(slot, weights_.data() + slot * width);
        }
      }
    }
  }

  /// Fetches for training, where an id that the table lacks gets its initial weights.
  void fetch_for_training(const GrowingTable& table) {
    fetch(table, [&](std::size_t slot, float* weights) { table.initial_weights(keys_[slot], weights); });
  }

  /// Does `set_keys` and `fetch` for scoring. If the table lacks `keys[i]`, that gets the row of the key
  /// `fallbacks[fallback_of(i)]`, or zeros.
  template <typename FallbackOf>
  void fetch_for_scoring(const EmbeddingTable& table, std::span<const std::uint64_t> keys,
                         std::span<const std::uint64_t> fallbacks, const FallbackOf& fallback_of) {
    set_keys(keys);
    fetch_fallbacks(table, fallbacks);
    fetch(table, [&, width = table.width()](std::size_t slot, float* weights) {
      // With one shard, the slots are the keys' numbers.
      copy_short(&fallback_weights_[fallback_of(unique_.firsts()[slot]) * width], width, weights);
    });
  }

  /// Returns the slot of each key that was given, which is its place in the arrays below.
  std::span<const std::uint32_t> slots() const { return slots_; }
  std::span<const std::uint64_t> keys() const { return keys_; }
  /// Returns the rows in the table itself, with null where `fetch` has not found one.
  std::span<const void* const> found() const { return found_; }
  const float* weights() const { return weights_.data(); }
  Range slots_of(std::size_t shard) const { return {shard_starts_[shard], shard_starts_[shard + 1]}; }
  std::span<const std::uint64_t> keys_of(std::size_t shard) const {
    return keys().subspan(shard_starts_[shard], slots_of(shard).size());
  }
  /// Shard s has the slots from `shard_starts()[s]` to `shard_starts()[s + 1]`.
  std::span<const std::uint32_t> shard_starts() const { return shard_starts_; }

 private:
  void fetch_fallbacks(const EmbeddingTable& table, std::span<const std::uint64_t> fallbacks);

  UniqueKeys unique_;
  Buffer<std::uint32_t> slots_;
  Buffer<std::uint32_t> scratch_;
  Buffer<std::uint64_t> keys_;
  Buffer<const void*> found_;
  Buffer<float> weights_;
  std::vector<std::uint32_t> shard_starts_;
  std::vector<const void*> fallback_rows_;
  Buffer<float> fallback_weights_;
};

}  // namespace shoal
