#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "base/loaded_file.h"
#include "shoal/error.h"

namespace shoal {

/// The path and checksum of a file that holds one part of a table.
struct StoredPart {
  fs::path path;
  std::uint64_t checksum = 0;
  /// If this is not empty, it is what `describe_blocks` gives, so that saving need not read the file.
  std::vector<std::uint64_t> blocks{};
};

/// One shard of a frozen table: its sorted keys and their weights, in memory or in a mapped file.
///
/// The keys' top bits divide a part into *blocks* of a few hundred rows. With a checksum for each, a large part need
/// not be read before it is used.
struct TablePart {
  /// Returns the number of integers that describe the blocks of so many rows.
  static std::size_t block_values(std::size_t rows);
  /// Returns, for each block, the row at which it ends and then its checksum.
  std::vector<std::uint64_t> describe_blocks() const;

  std::span<const std::uint64_t> keys;  ///< The keys rise, and are those that the sharding gives this part.
  std::string_view weights;             ///< [keys, width]
  std::shared_ptr<const void> owner;    ///< The owner keeps the keys and the weights alive.
  std::optional<StoredPart> spooled;    ///< This file is known to be sound. While it lasts, saving can link to it.
  const LoadedFile* file = nullptr;     ///< If the owner is a file, the keys and weights lie in this one.
  /// If the file has not been checked, this is what `describe_blocks` gave when it was saved.
  std::shared_ptr<const std::vector<std::uint64_t>> blocks{};
};

/// Says that a block of a table, which was opened without being read, is not as it was saved.
class DamagedTable : public InputError {
 public:
  using InputError::InputError;
};

/// An index over the sorted keys of one part. Keys are evenly spread, so their top bits lead to a run of a few. Threads
/// may use it at once.
class PartDirectory {
 public:
  /// A search may look at so many keys beyond the run of its own.
  static constexpr std::size_t kMostKeysBeyond = 8;

  /// It indexes the whole part, unless that has yet to be checked.
  explicit PartDirectory(TablePart part);

  /// Checks and indexes the block of a key, unless that has been done. It must come before `run_of`.
  void prepare(std::uint64_t key) {
    if (!is_ready_[key >> block_shift_].load(std::memory_order_acquire)) prepare_block(key >> block_shift_);
  }
  void prepare_all();
  bool is_all_ready() const { return waiting_blocks_.load(std::memory_order_acquire) == 0; }

  /// Returns the address of the first row of the key's run, which the run's end follows.
  const std::uint32_t* run_of(std::uint64_t key) const { return &starts_[key >> shift_]; }

 private:
  void prepare_block(std::size_t block);
  [[noreturn]] void throw_damaged() const;

  TablePart part_;
  std::size_t shift_;
  std::size_t block_shift_;
  std::vector<std::uint32_t> starts_;
  std::vector<std::atomic<bool>> is_ready_;
  std::atomic<std::size_t> waiting_blocks_;
  std::mutex mutex_;
};

}  // namespace shoal
