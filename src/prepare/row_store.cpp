#include "prepare/row_store.h"

#include <algorithm>
#include <cstring>
#include <mutex>
#include <numeric>

#include "base/key_index.h"
#include "base/memory.h"
#include "base/random.h"
#include "base/text.h"

namespace shoal {
namespace {

constexpr std::size_t kTransferBytes = 256 << 10;

/// Calls `use(values, count)` for each part of a row that a store of that `shape` holds.
template <typename AnyRows, typename Use>
void for_each_part(const RowShape& shape, AnyRows& rows, std::size_t row, const Use& use) {
  if (shape.key_width > 0) use(rows.keys.data() + row * rows.key_width, shape.key_width);
  if (shape.tagged) use(&rows.tags[row], 1);
  if (shape.grouped) use(&rows.groups[row], 1);
  if (shape.dense_width > 0) use(rows.dense.data() + row * rows.dense_width, shape.dense_width);
  use(rows.labels_of(row).data(), shape.label_width);
  if (shape.weighted) use(&rows.weights[row], 1);
}

void pack(const RowShape& shape, const Rows& rows, Range range, char* bytes) {
  for (std::size_t row = range.begin; row < range.end; ++row) {
    for_each_part(shape, rows, row, [&](const auto* values, std::size_t count) {
      std::memcpy(bytes, values, count * sizeof *values);
      bytes += count * sizeof *values;
    });
  }
}

void unpack(const char* bytes, Range range, Rows& rows) {
  for (std::size_t row = range.begin; row < range.end; ++row) {
    for_each_part(rows.shape(), rows, row, [&](auto* values, std::size_t count) {
      std::memcpy(values, bytes, count * sizeof *values);
      bytes += count * sizeof *values;
    });
  }
}

/// Calls `use(some of the rows, limits for their bytes)`, so that what passes to or from a file stays in the cache.
template <typename Use>
void in_transfers(std::size_t rows, std::size_t row_bytes, const Use& use) {
  const std::size_t step = std::max<std::size_t>(kTransferBytes / row_bytes, 1);
  Buffer<char> bytes(std::min(step, rows) * row_bytes);
  for (std::size_t first = 0; first < rows; first += step) {
    const Range some{first, std::min(first + step, rows)};
    use(some, std::span(bytes.data(), some.size() * row_bytes));
  }
}

/// Returns the places in `indices`, arranged so that those whose index over `span` is the same are together.
std::vector<std::uint32_t> grouped(std::span<const std::uint64_t> indices, std::size_t span) {
  KeyIndex groups;
  std::vector<std::uint32_t> group_of(indices.size());
  for (std::size_t i = 0; i < indices.size(); ++i) group_of[i] = groups.insert(mix(indices[i] / span));
  std::vector<std::uint32_t> starts(groups.size() + 1);
  for (const std::uint32_t group : group_of) ++starts[group + 1];
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  std::vector<std::uint32_t> order(indices.size());
  for (std::uint32_t i = 0; i < indices.size(); ++i) order[starts[group_of[i]]++] = i;
  return order;
}

}  // namespace

std::size_t RowStore::piece_rows() const { return std::clamp<std::size_t>((4U << 20U) / shape_.bytes(), 1, 8192); }

void RowStore::resize(std::size_t rows) {
  if (!file_ && rows * shape_.bytes() > limits_.memory) {
    file_ = std::make_unique<File>(File::temporary(limits_.folder));
    file_->write({memory_.data(), memory_.size()});
    memory_ = Buffer<char>();
  }
  if (!file_) memory_.resize(rows * shape_.bytes());
  size_ = rows;
}

void RowStore::append(const Rows& rows) {
  resize(size_ + rows.size());
  write(size_ - rows.size(), rows);
}

void RowStore::write(std::size_t first, const Rows& rows) {
  const std::size_t row_bytes = shape_.bytes();
  if (!file_) return pack(shape_, rows, {0, rows.size()}, memory_.data() + first * row_bytes);
  in_transfers(rows.size(), row_bytes, [&](Range some, std::span<char> bytes) {
    pack(shape_, rows, some, bytes.data());
    file_->write_at((first + some.begin) * row_bytes, {bytes.data(), bytes.size()});
  });
}

void RowStore::read_bytes(std::uint64_t position, std::span<char> bytes) const {
  if (file_->read_at(position, bytes) != bytes.size()) throw Error(shown(file_->name()) + ": has become shorter.");
}

void RowStore::read(Range range, Rows& rows) const {
  const std::size_t row_bytes = shape_.bytes();
  rows.reshape(shape_, range.size());
  if (!file_) return unpack(memory_.data() + range.begin * row_bytes, {0, range.size()}, rows);
  in_transfers(range.size(), row_bytes, [&](Range some, std::span<char> bytes) {
    read_bytes((range.begin + some.begin) * row_bytes, bytes);
    unpack(bytes.data(), some, rows);
  });
}

void RowStore::gather(std::span<const std::uint64_t> indices, Rows& rows) const {
  constexpr std::size_t kAhead = 6;
  const std::size_t row_bytes = shape_.bytes();
  rows.reshape(shape_, indices.size());
  if (file_) return gather_from_disk(indices, rows);
  for (std::size_t row = 0; row < indices.size(); ++row) {
    if (row + kAhead < indices.size()) prefetch(memory_.data() + indices[row + kAhead] * row_bytes, row_bytes);
    unpack(memory_.data() + indices[row] * row_bytes, {row, row + 1}, rows);
  }
}

void RowStore::gather_from_disk(std::span<const std::uint64_t> indices, Rows& rows) const {
  // A system call takes as long as copying so many bytes.
  constexpr std::size_t kCallBytes = 8 << 10;
  const std::size_t row_bytes = shape_.bytes();
  const std::size_t span = std::max<std::size_t>(kTransferBytes / row_bytes, 1);
  const std::vector<std::uint32_t> order = grouped(indices, span);
  Buffer<char> bytes(span * row_bytes);
  for (std::size_t first = 0, end = 0; first < order.size(); first = end) {
    Range near{indices[order[first]], indices[order[first]] + 1};
    for (end = first + 1; end < order.size() && indices[order[end]] / span == near.begin / span; ++end)
      near = {std::min(near.begin, indices[order[end]]), std::max(near.end, indices[order[end]] + 1)};
    const bool at_once = near.size() * row_bytes <= (end - first) * (row_bytes + kCallBytes);
    if (at_once) read_bytes(near.begin * row_bytes, {bytes.data(), near.size() * row_bytes});
    for (const std::size_t row : std::span(order).subspan(first, end - first)) {
      if (!at_once) read_bytes(indices[row] * row_bytes, {bytes.data(), row_bytes});
      unpack(bytes.data() + (at_once ? indices[row] - near.begin : 0) * row_bytes, {row, row + 1}, rows);
    }
  }
}

std::size_t RowStore::rows_to_gather(std::size_t readers) const {
  constexpr std::uint64_t kMostBytes = 16 << 20;
  return file_ ? std::min(kMostBytes, limits_.buffers / readers) / shape_.bytes() : 0;
}

void RowStore::read_ahead(Range range) const {
  if (file_) file_->read_ahead({range.begin * shape_.bytes(), range.end * shape_.bytes()});
}

void RowStore::discard_before(std::size_t row) {
  constexpr std::size_t kLeastBytes = 8 * kHugePage;
  const std::size_t end = row * shape_.bytes() / kHugePage * kHugePage;
  if (end < discarded_bytes_ + kLeastBytes) return;
  // The last page before may have been given up only in part.
  const Range bytes{std::max(discarded_bytes_, kHugePage) - kHugePage, end};
  file_ ? file_->discard(bytes) : release_pages(memory_.data(), bytes);
  discarded_bytes_ = end;
}

std::size_t RowAppender::reserve(std::size_t rows) {
  const std::size_t first = store_.size();
  const std::size_t bytes = (first + rows) * store_.shape().bytes();
  std::unique_lock lock(moving_, std::defer_lock);
  if (!store_.is_on_disk() && bytes > std::min<std::uint64_t>(store_.memory_.capacity(), store_.limits_.memory))
    lock.lock();
  store_.resize(first + rows);
  return first;
}

void RowAppender::write(std::size_t first, const Rows& rows) {
  const std::shared_lock lock(moving_);
  store_.write(first, rows);
}

}  // namespace shoal
