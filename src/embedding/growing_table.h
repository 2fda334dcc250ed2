#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <utility>

#include "base/arena.h"
#include "base/buffer.h"
#include "base/random.h"
#include "embedding/page.h"
#include "embedding/table.h"
#include "optim/optimizer.h"

namespace shoal {

/// A table in training, of which all workers of a host share one copy. A row is its key, its weights and the
/// optimizer's state, side by side, and never moves.
///
/// It has no locks. Either any number of threads read, or each shard is changed by at most one.
///
/// It also holds its rows as they were at the last `mark`: a row is copied to a log before its first change since.
/// Those can be read during training, and after a process was killed at any point of an update.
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
  /// A row's weights and state.
  std::size_t values_per_row() const { return options_.width + state_size_; }
  /// Before training, for the rows that are added from now on.
  void reseed(std::uint64_t seed) { options_.seed = seed; }
  void find(std::span<const std::uint64_t> keys, const float** rows) const override;

  /// The weights with which a key's row starts. They depend on the seed and the key alone.
  static void initial_weights(const Options& options, std::uint64_t key, float* weights);
  void initial_weights(std::uint64_t key, float* weights) const { initial_weights(options_, key, weights); }
  /// Adds a key that the table lacks, and returns its weights.
  float* insert(std::uint64_t key);
  /// The same for a key that it may have. A loop calls `prefetch_slot` a few keys ahead.
  float* find_or_insert(std::uint64_t key);
  void prefetch_slot(std::uint64_t key) const;
  /// A shard's owner calls it before it changes rows of that shard.
  void preserve(std::span<float* const> rows);

  /// Call it while nobody else uses the table.
  void mark();
  /// Passes the marked rows on, with their state. One thread at a time may call it, and not beside `mark`.
  void read_marked(Reading reading, const PageSink& use);

  std::size_t shards() const { return shards_.size(); }
  std::size_t rows(std::size_t shard) const { return shards_[shard].rows; }
  /// The key and the weights of a shard's row, in the order of insertion.
  std::pair<std::uint64_t, const float*> row(std::size_t shard, std::size_t index) const;
  /// Copies a few of a shard's rows in the order of their keys, which takes no memory for sorting. `cursor` is 0 at
  /// first, and then what the last call returned.
  std::size_t sorted_rows(std::size_t shard, std::size_t cursor, Buffer<std::uint64_t>& keys,
                          Buffer<float>& weights) const;

 private:
  using Chunks = std::array<std::byte*, 33>;

  /// Rows lie in chunks that double in size. The index is open addressing: a slot holds a key's high half,
  /// which also gives its position, and the row's number plus one.
  struct alignas(kCacheLine) Shard {
    std::uint64_t* slots = nullptr;
    std::size_t mask = 0;
    std::size_t shift = 0;
    std::size_t rows = 0;
    Chunks chunks{};
    /// A record starts with a stamp. One that is not below `marked_stamp` is new, or gives its place in the log.
    alignas(kCacheLine) std::uint64_t next_stamp = 0;
    std::uint64_t marked_stamp = 0;
    std::uint64_t read_stamp = 0;  ///< The mark's, when it was last read.
    std::size_t marked_rows = 0;
    Chunks log{};
  };

  std::byte* place_in(const Chunks& chunks, std::size_t index) const;
  /// Copies the values that a marked row had, and returns their stamp. Leaves out those that are older than `since`.
  std::uint64_t copy_marked(const Shard& shard, std::size_t index, std::uint64_t since, float* values) const;
  void release_rows(const Shard& shard, std::size_t count) const;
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
