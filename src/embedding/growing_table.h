#pragma once

#include <array>
#include <atomic>

#include "base/buffer.h"
#include "base/random.h"
#include "embedding/page.h"
#include "embedding/row_format.h"
#include "embedding/row_index.h"

namespace shoal {

/// The embedding table during training, which grows as new ids arrive. All workers of a host share one copy. A record
/// is a row's key and its values, side by side, and moves only when rows are removed.
///
/// The table has no locks. Either any number of threads read, or each shard is changed by at most one.
///
/// The table also keeps a copy-on-write snapshot of its rows as they were at the last `take_snapshot`: a record is
/// copied to a log before its first change since. The snapshot can be read during training, and after a process was
/// killed at any point of an update.
class GrowingTable final : public EmbeddingTable {
 public:
  /// The width, sharding, initial weights and policy of a growing table.
  struct Options {
    std::size_t width = 0;
    std::size_t shards = 1;  ///< A policy with `fixed_shards` overrides this.
    std::uint64_t seed = 0;
    float initial_bound = 0;  ///< New weights are uniform between this and its negative.
    TablePolicy policy;
  };

  GrowingTable(Arena& arena, const Options& options, OptimizerStack optimizers);

  TableShape shape() const override { return format_.shape(); }
  const RowFormat& format() const { return format_; }
  const Options& options() const { return options_; }
  const TablePolicy& policy() const { return options_.policy; }
  std::uint64_t seed() const { return options_.seed; }
  /// Sets the seed of the rows that are added from now on. Call it before training.
  void reseed(std::uint64_t seed) { options_.seed = seed; }
  void find(std::span<const std::uint64_t> keys, const void** rows) const override;
  void prefetch_slot(std::uint64_t key) const { shards_[shard_of(key)].index.prefetch(key); }

  /// Computes the weights with which a key's row starts. They depend on the seed and the key alone.
  static void initial_weights(const Options& options, std::uint64_t key, float* weights);
  void initial_weights(std::uint64_t key, float* weights) const { initial_weights(options_, key, weights); }
  /// Adds a key that the table lacks, whatever its cap, and returns its row.
  void* insert(std::uint64_t key);
  void prefetch_rows(std::span<void* const> rows) const;
  /// Copies rows to the snapshot's log. Call it before changing them.
  void preserve(std::span<void* const> rows);
  /// Takes the rows at these rising `places` out of a shard. Others of its rows move.
  void remove(std::size_t shard, std::span<const std::size_t> places);

  /// Makes the present rows the snapshot. Call it while nobody else uses the table.
  void take_snapshot();
  /// Returns the bytes of the records in the log, and of all records. Call it while nobody changes the table.
  std::pair<std::uint64_t, std::uint64_t> logged_and_all_bytes() const;
  /// Passes the snapshot's rows to `use`, with all their values. One thread at a time may call it, and not during
  /// `take_snapshot`.
  void read_snapshot(ReadMode read_mode, const PageSink& use);

  std::size_t shards() const { return shards_.size(); }
  std::size_t shard_of(std::uint64_t key) const { return Sharding{shards_.size()}.of(key); }
  std::size_t rows(std::size_t shard) const { return shards_[shard].rows; }
  std::size_t rows(Range shards) const;
  /// Returns the key and the row at a place of a shard.
  std::pair<std::uint64_t, void*> row(std::size_t shard, std::size_t place) const;
  /// Copies the weights of a few rows of some shards, in the order of their keys, which takes no memory for sorting.
  /// `cursor` is 0 at first, and moves on. A table with a moving average gives that, as it is after `steps_taken`.
  Page sorted_rows(Range shards, std::size_t& cursor, PageBuffer& buffer, std::uint64_t steps_taken) const;

  GrowingTable* pending = nullptr;  ///< This table counts the ids that are not yet admitted, in the same shards.
  std::atomic<std::uint64_t>* evictions = nullptr;  ///< This counts the rows that are removed.

 private:
  using Chunks = std::array<std::byte*, 33>;

  /// The rows of a table that one thread may change: their index, their records and the snapshot's log. Records lie in
  /// chunks that double in size.
  struct alignas(kCacheLine) Shard {
    RowIndex index;
    std::size_t rows = 0;
    Chunks chunks{};
    /// A record starts with a stamp. One that is not below `snapshot_stamp` is new, or gives its place in the log.
    alignas(kCacheLine) std::uint64_t next_stamp = 0;
    std::uint64_t snapshot_stamp = 0;
    std::uint64_t read_stamp = 0;  ///< This is the stamp of the snapshot that was last read.
    std::size_t snapshot_rows = 0;
    std::size_t most_rows = 0;  ///< This is the most rows that the shard ever had.
    std::size_t most_logged = 0;
    Chunks log{};
  };

  /// Returns the row of the record at `place`.
  std::byte* row_in(const Chunks& chunks, std::size_t place) const;
  void preserve(Shard& shard, std::byte* row);
  /// Copies the record that a place had in the snapshot, and returns its stamp. A record that is older than `since` is
  /// left out.
  std::uint64_t copy_snapshot_record(const Shard& shard, std::size_t place, std::uint64_t since,
                                     std::byte* record) const;
  void release_rows(const Shard& shard, std::size_t count) const;
  /// Makes room for a record at the place after the furthest so far.
  void extend(Chunks& chunks, std::size_t place) const;
  std::byte* append_record(Shard& shard);

  Arena& arena_;
  Options options_;
  RowFormat format_;
  std::size_t record_bytes_;
  std::span<Shard> shards_;
};

}  // namespace shoal
