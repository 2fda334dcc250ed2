#pragma once

#include <cstdint>
#include <memory>
#include <shared_mutex>
#include <span>

#include "data/rows.h"
#include "prepare/byte_store.h"
#include "prepare/list_store.h"

namespace shoal {

/// Stores any number of encoded rows: in memory or, once they outgrow their limit, on disk. The rows all have one size
/// and lie one after another, because the keys of their lists are kept apart. Threads and forked processes may read at
/// once, and threads may write different rows.
class RowStore {
 public:
  explicit RowStore(const RowShape& shape = {}, const StorageLimits& limits = {});
  explicit RowStore(const Rows& rows) : RowStore(rows.shape()) { append(rows); }

  const RowShape& shape() const { return shape_; }
  std::size_t size() const { return size_; }
  std::size_t bytes() const { return size_ * shape_.bytes() + (lists_ ? lists_->bytes() : 0); }
  bool is_on_disk() const { return rows_.is_on_disk() || (lists_ && lists_->is_on_disk()); }
  /// Returns how many rows to work on at once, which depends on their mean size alone.
  std::size_t piece_rows() const { return piece_rows(mean_row_bytes()); }
  static std::size_t piece_rows(std::size_t row_bytes);
  /// Returns the most keys that a row's list number `index` has had.
  std::size_t longest_list(std::size_t index) const { return lists_->longest(index); }

  /// New rows must be written before they are read.
  void resize(std::size_t rows);
  /// `rows` may have more parts than the store's shape, and those are left out.
  void append(const Rows& rows);
  /// Writes new rows, or overwrites old ones, whose lists may have had other lengths.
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

  std::size_t mean_row_bytes() const { return size_ == 0 ? shape_.bytes() : bytes() / size_; }
  /// Does what `read` does, but leaves the rows' `lists` as ranges of `lists_`.
  void read_without_list_keys(Range range, Rows& rows) const;

  RowShape shape_;
  std::uint64_t buffer_bytes_;
  std::size_t size_ = 0;
  ByteStore rows_;
  std::unique_ptr<ListStore> lists_;  ///< This is null if the rows have no lists.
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
