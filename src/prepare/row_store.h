#pragma once

#include <cstdint>
#include <memory>
#include <shared_mutex>
#include <span>

#include "base/file.h"
#include "data/rows.h"

namespace shoal {

/// Says how much memory stored rows may take, and in which folder they spill to disk beyond that.
struct StorageLimits {
  std::uint64_t memory = UINT64_MAX;   ///< One store may take this many bytes of memory.
  fs::path folder;                     ///< Larger stores go here, as `File::temporary` takes it.
  std::uint64_t buffers = UINT64_MAX;  ///< All readers together may gather rows from disk into this many bytes.
};

/// Stores any number of encoded rows: in memory or, once they outgrow their limit, in a temporary file without a name.
/// The system then caches what it can spare the memory for. Threads and forked processes may read at once, and write
/// different rows.
class RowStore {
 public:
  explicit RowStore(const RowShape& shape = {}, StorageLimits limits = {})
      : shape_(shape), limits_(std::move(limits)) {}
  explicit RowStore(const Rows& rows) : shape_(rows.shape()) { append(rows); }

  const RowShape& shape() const { return shape_; }
  std::size_t size() const { return size_; }
  bool is_on_disk() const { return file_ != nullptr; }
  /// Returns how many rows to work on at once, which depends on the shape alone.
  std::size_t piece_rows() const;

  /// New rows must be written before they are read.
  void resize(std::size_t rows);
  /// `rows` may have more parts than the store's shape, and those are left out.
  void append(const Rows& rows);
  void write(std::size_t first, const Rows& rows);

  void read(Range range, Rows& rows) const;
  /// Makes `rows` those at `indices`. On disk, it is much faster for many rows at once, of which some lie close.
  void gather(std::span<const std::uint64_t> indices, Rows& rows) const;
  /// Returns how many rows each of so many `readers` should gather at once, or 0 if that makes no difference.
  std::size_t rows_to_gather(std::size_t readers) const;
  /// Prefetches rows that will soon be read.
  void read_ahead(Range range) const;
  /// Frees the memory or disk space of the rows before `row`, which are never read again.
  void discard_before(std::size_t row);

 private:
  friend class RowAppender;

  void gather_from_disk(std::span<const std::uint64_t> indices, Rows& rows) const;
  void read_bytes(std::uint64_t position, std::span<char> bytes) const;

  RowShape shape_;
  StorageLimits limits_;
  std::size_t size_ = 0;
  std::size_t discarded_bytes_ = 0;
  Buffer<char> memory_;  ///< The rows lie one after another.
  std::unique_ptr<File> file_;
};

/// Lets threads append to a `RowStore` together. One at a time they reserve places, which is quick, and then they write
/// in parallel.
class RowAppender {
 public:
  explicit RowAppender(RowStore& store) : store_(store) {}

  /// Reserves places for so many rows, and returns the first of them.
  std::size_t reserve(std::size_t rows);
  void write(std::size_t first, const Rows& rows);

 private:
  RowStore& store_;
  std::shared_mutex moving_;
};

}  // namespace shoal
