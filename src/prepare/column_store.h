#pragma once

#include <algorithm>
#include <cstddef>

#include "base/range.h"
#include "prepare/byte_store.h"

namespace shoal {

/// Stores a table whose cells each have `width` floats, in memory or on disk. The rows lie in blocks, and each block
/// column after column. So it is quick to read one column of all rows, and also all columns of some rows. Threads may
/// write different cells at once.
class ColumnStore {
 public:
  /// The cells must be written before they are read.
  ColumnStore(std::size_t rows, std::size_t columns, std::size_t width, const StorageLimits& limits)
      : rows_(rows),
        columns_(columns),
        cell_bytes_(width * sizeof(float)),
        block_rows_(std::max<std::size_t>(std::min(rows, kBlockBytes / cell_bytes_), 1)),
        bytes_(limits.memory, limits.folder) {
    bytes_.resize(round_up(rows, block_rows_) * columns * cell_bytes_);
  }

  /// Calls `use(some)` for the part of `rows` that lies in each block.
  template <typename Use>
  void for_each_block(Range rows, const Use& use) const {
    for (std::size_t end = 0; rows.begin < rows.end; rows.begin = end) {
      end = std::min(rows.end, round_up(rows.begin + 1, block_rows_));
      use(Range{rows.begin, end});
    }
  }
  Range all_rows() const { return {0, rows_}; }

  void read(std::size_t column, Range rows, Buffer<float>& cells) const {
    cells.resize(rows.size() * cell_bytes_ / sizeof(float));
    for_each_block(rows, [&](Range some) {
      char* first = reinterpret_cast<char*>(cells.data()) + (some.begin - rows.begin) * cell_bytes_;
      bytes_.read(position_of(column, some.begin), {first, some.size() * cell_bytes_});
    });
  }

  void write(std::size_t column, Range rows, const Buffer<float>& cells) {
    for_each_block(rows, [&](Range some) {
      const char* first = reinterpret_cast<const char*>(cells.data()) + (some.begin - rows.begin) * cell_bytes_;
      bytes_.write(position_of(column, some.begin), {first, some.size() * cell_bytes_});
    });
  }

  /// Frees the memory or disk space of the rows before `row`, which are never read again.
  void discard_before(std::size_t row) { bytes_.discard_before(position_of(0, row - row % block_rows_)); }

 private:
  /// One column of a block has about so many bytes, which stay in the CPU's cache.
  static constexpr std::size_t kBlockBytes = 64 << 10;

  std::size_t position_of(std::size_t column, std::size_t row) const {
    return ((row / block_rows_ * columns_ + column) * block_rows_ + row % block_rows_) * cell_bytes_;
  }

  std::size_t rows_;
  std::size_t columns_;
  std::size_t cell_bytes_;
  std::size_t block_rows_;
  ByteStore bytes_;
};

}  // namespace shoal
