#include "prepare/row_store.h"

#include <algorithm>
#include <cstring>
#include <mutex>

namespace shoal {
namespace {

/// Calls `use(values, count)` for each part of a row that a store of that `shape` holds. `lists` take the place of the
/// rows' own.
template <typename AnyRows, typename Use>
void for_each_part(const RowShape& shape, AnyRows& rows, KeyRange* lists, std::size_t row, const Use& use) {
  if (shape.list_width > 0) use(lists + row * shape.list_width, shape.list_width);
  if (shape.key_width > 0) use(rows.keys.data() + row * rows.key_width, shape.key_width);
  if (shape.tagged) use(&rows.tags[row], 1);
  if (shape.grouped) use(&rows.groups[row], 1);
  if (shape.dense_width > 0) use(rows.dense.data() + row * rows.dense_width, shape.dense_width);
  // A constant count lets the compiler copy a single label without a call.
  shape.label_width == 1 ? use(rows.labels_of(row).data(), 1) : use(rows.labels_of(row).data(), shape.label_width);
  if (shape.weighted) use(&rows.weights[row], 1);
}

void pack(const RowShape& shape, const Rows& rows, KeyRange* lists, Range range, char* bytes) {
  for (std::size_t row = range.begin; row < range.end; ++row) {
    for_each_part(shape, rows, lists, row, [&](const auto* values, std::size_t count) {
      std::memcpy(bytes, values, count * sizeof *values);
      bytes += count * sizeof *values;
    });
  }
}

void unpack(const char* bytes, Range range, Rows& rows) {
  for (std::size_t row = range.begin; row < range.end; ++row) {
    for_each_part(rows.shape(), rows, rows.lists.data(), row, [&](auto* values, std::size_t count) {
      std::memcpy(values, bytes, count * sizeof *values);
      bytes += count * sizeof *values;
    });
  }
}

/// Calls `use(some of the rows, limits for their bytes)`, so that what passes to or from a file stays in the cache.
template <typename Use>
void in_transfers(std::size_t rows, std::size_t row_bytes, const Use& use) {
  const std::size_t step = std::max<std::size_t>(ByteStore::kTransferBytes / row_bytes, 1);
  Buffer<char> bytes(std::min(step, rows) * row_bytes);
  for (std::size_t first = 0; first < rows; first += step) {
    const Range some{first, std::min(first + step, rows)};
    use(some, std::span(bytes.data(), some.size() * row_bytes));
  }
}

/// With lists, the rows and the lists' keys each have half of the memory.
std::uint64_t memory_of_each_part(const RowShape& shape, const StorageLimits& limits) {
  return limits.memory / (shape.list_width > 0 ? 2 : 1);
}

}  // namespace

RowStore::RowStore(const RowShape& shape, const StorageLimits& limits)
    : shape_(shape), buffer_bytes_(limits.buffers), rows_(memory_of_each_part(shape, limits), limits.folder) {
  if (shape.list_width > 0)
    lists_ = std::make_unique<ListStore>(shape.list_width, memory_of_each_part(shape, limits), limits.folder);
}

std::size_t RowStore::piece_rows(std::size_t row_bytes) {
  return std::clamp<std::size_t>((4U << 20U) / row_bytes, 1, 8192);
}

void RowStore::resize(std::size_t rows) {
  // Zeros stand for empty lists, so `write` sees that a new row's lists have no room yet.
  rows_.resize(rows * shape_.bytes(), lists_ != nullptr);
  size_ = rows;
}

void RowStore::append(const Rows& rows) {
  resize(size_ + rows.size());
  write(size_ - rows.size(), rows);
}

void RowStore::write(std::size_t first, const Rows& rows) {
  Rows stored;
  if (lists_) {
    read_without_list_keys({first, first + rows.size()}, stored);
    lists_->save(first, rows, stored.lists);
  }
  const std::size_t row_bytes = shape_.bytes();
  if (!rows_.is_on_disk())
    return pack(shape_, rows, stored.lists.data(), {0, rows.size()}, rows_.memory() + first * row_bytes);
  in_transfers(rows.size(), row_bytes, [&](Range some, std::span<char> bytes) {
    pack(shape_, rows, stored.lists.data(), some, bytes.data());
    rows_.write((first + some.begin) * row_bytes, {bytes.data(), bytes.size()});
  });
}

void RowStore::read_without_list_keys(Range range, Rows& rows) const {
  const std::size_t row_bytes = shape_.bytes();
  rows.reshape(shape_, range.size());
  if (!rows_.is_on_disk()) return unpack(rows_.memory() + range.begin * row_bytes, {0, range.size()}, rows);
  in_transfers(range.size(), row_bytes, [&](Range some, std::span<char> bytes) {
    rows_.read((range.begin + some.begin) * row_bytes, bytes);
    unpack(bytes.data(), some, rows);
  });
}

void RowStore::read(Range range, Rows& rows) const {
  read_without_list_keys(range, rows);
  if (lists_) lists_->load(rows);
}

void RowStore::gather(std::span<const std::uint64_t> indices, Rows& rows) const {
  const auto place_of = [indices, row_bytes = shape_.bytes()](std::size_t row) {
    return Range{indices[row] * row_bytes, (indices[row] + 1) * row_bytes};
  };
  rows.reshape(shape_, indices.size());
  rows_.gather(indices.size(), place_of, [&](std::size_t row, const char* bytes) {
    unpack(bytes, {row, row + 1}, rows);
  });
  if (lists_) lists_->load(rows);
}

std::size_t RowStore::rows_to_gather(std::size_t readers) const {
  constexpr std::uint64_t kMostBytes = 16 << 20;
  return is_on_disk() ? std::min(kMostBytes, buffer_bytes_ / readers) / mean_row_bytes() : 0;
}

void RowStore::read_ahead(Range range) const {
  rows_.read_ahead({range.begin * shape_.bytes(), range.end * shape_.bytes()});
  if (lists_) lists_->read_ahead(range);
}

void RowStore::discard_before(std::size_t row) {
  rows_.discard_before(row * shape_.bytes());
  if (lists_) lists_->discard_before(row);
}

std::size_t RowAppender::reserve(std::size_t rows) {
  const std::size_t first = store_.size();
  std::unique_lock lock(moving_, std::defer_lock);
  if (store_.rows_.moves_at((first + rows) * store_.shape().bytes())) lock.lock();
  store_.resize(first + rows);
  return first;
}

void RowAppender::write(std::size_t first, const Rows& rows) {
  const std::shared_lock lock(moving_);
  store_.write(first, rows);
}

}  // namespace shoal
