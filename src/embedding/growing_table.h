#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <utility>

#include "base/arena.h"
#include "base/buffer.h"
#include "base/random.h"
#include "embedding/table.h"
#include "optim/optimizer.h"

namespace shoal {

/// A table in training, of which all workers of a host share one copy. A row is its key, its weights and the
/// optimizer's state, side by side, and never moves.
///
/// It has no locks. Either any number of threads read, or each shard is changed by at most one.
class GrowingTable final : public Table {
 public:
  struct Options {
    std::size_t width = 0;
    std::size_t shards = 1;
    std::uint64_t seed = 0;
    float initial_bound = 0;  ///< New weights are uniform between this and its negative.
  };

  GrowingTable(Arena& arena, const Options& options, const Optimizer& optimizer);

  std::size_t width() const override { return options_.width; }
  void find(std::span<const std::uint64_t> keys, const float** rows) const override;

  /// The weights with which a key's row starts. They depend on the seed and the key alone.
  static void initial_weights(const Options& options, std::uint64_t key, float* weights);
  void initial_weights(std::uint64_t key, float* weights) const { initial_weights(options_, key, weights); }
  /// Adds a key that the table lacks, and returns its weights.
  float* insert(std::uint64_t key);

  std::size_t shards() const { return shards_.size(); }
  std::size_t rows(std::size_t shard) const { return shards_[shard].rows; }
  /// The key and the weights of a shard's row, in the order of insertion.
  std::pair<std::uint64_t, const float*> row(std::size_t shard, std::size_t index) const;
  /// Copies a few of a shard's rows in the order of their keys, which takes no memory for sorting. `cursor` is 0 at
  /// first, and then what the last call returned.
  std::size_t sorted_rows(std::size_t shard, std::size_t cursor, Buffer<std::uint64_t>& keys,
                          Buffer<float>& weights) const;

 private:
  /// Rows lie in chunks that double in size. The index is open addressing: a slot holds a key's high half,
  /// which also gives its position, and the row's number plus one.
  struct alignas(kCacheLine) Shard {
    std::uint64_t* slots = nullptr;
    std::size_t mask = 0;
    std::size_t shift = 0;
    std::size_t rows = 0;
    std::array<std::byte*, 33> chunks{};
  };

  void prefetch_slot(std::uint64_t key) const;
  std::byte* record(const Shard& shard, std::size_t index) const;
  /// The first record from `slot` on that may be the key's, or null. Leaves `slot` on it.
  const std::byte* probe(const Shard& shard, std::uint64_t key, std::size_t& slot) const;
  void resize_index(Shard& shard, std::size_t slots);
  std::byte* append_record(Shard& shard);

  Arena& arena_;
  Options options_;
  std::size_t state_size_;
  float initial_state_;
  std::size_t record_bytes_;
  std::span<Shard> shards_;
};

}  // namespace shoal
