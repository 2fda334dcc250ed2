#pragma once

#include <cstdint>
#include <memory>
#include <shared_mutex>
#include <span>

#include "base/file.h"
#include "data/rows.h"

namespace shoal {

/// Where rows may be kept.
struct StorageLimits {
  std::uint64_t memory = UINT64_MAX;   ///< The bytes that one store may take there.
  fs::path folder;                     ///< For those that take more, as `File::temporary` takes it.
  std::uint64_t buffers = UINT64_MAX;  ///< The bytes into which all readers together may gather rows from there.
};

/// Any number of encoded rows: in memory or, once they outgrow their room, in a file without a name. The system then
/// caches what it can spare the memory for. Threads and forked processes may read at once, and write different rows.
class RowStore {
 public:
  explicit RowStore(const RowShape& shape = {}, StorageLimits limits = {})
      : shape_(shape), limits_(std::move(limits)) {}
  explicit RowStore(const Rows& rows) : shape_(rows.shape()) { append(rows); }

  const RowShape& shape() const { return shape_; }
  std::size_t size() const { return size_; }
  bool is_on_disk() const { return file_ != nullptr; }
  /// How many rows to work on at once. It depends on the shape alone.
  std::size_t piece_rows() const;

  /// New rows must be written before they are read.
  void resize(std::size_t rows);
  /// `rows` may have more than the store's shape, which is left out.
  void append(const Rows& rows);
  void write(std::size_t first, const Rows& rows);

  void read(Range range, Rows& rows) const;
  /// Makes `rows` those at `indices`. On disk, it is much faster for many rows at once, of which some lie close.
  void gather(std::span<const std::uint64_t> indices, Rows& rows) const;
  /// How many rows each of so many `readers` should gather at once. 0 if that makes no difference.
  std::size_t rows_to_gather(std::size_t readers) const;
  /// Says that those will soon be read.
  void read_ahead(Range range) const;
  /// Frees the room of the rows before `row`, which are never read again.
  void discard_before(std::size_t row);

 private:
  friend class RowAppender;

  void gather_from_disk(std::span<const std::uint64_t> indices, Rows& rows) const;
  void read_bytes(std::uint64_t position, std::span<char> bytes) const;

  RowShape shape_;
  StorageLimits limits_;
  std::size_t size_ = 0;
  std::size_t discarded_bytes_ = 0;
  Buffer<char> memory_;  ///< Row after row.
  std::unique_ptr<File> file_;
};

/// Lets threads fill a store together. One at a time they reserve places, which is quick, and then they write at once.
class RowAppender {
 public:
  explicit RowAppender(RowStore& store) : store_(store) {}

  /// Returns the first of the places.
  std::size_t reserve(std::size_t rows);
  void write(std::size_t first, const Rows& rows);

 private:
  RowStore& store_;
  std::shared_mutex moving_;
};

}  // namespace shoal
