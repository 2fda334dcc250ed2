#pragma once

#include <cstdint>
#include <span>

#include "base/buffer.h"
#include "base/wire.h"

namespace shoal {

/// Encoded rows: a block of a file, a batch or a whole data set.
struct Rows {
  Rows() = default;
  Rows(std::size_t dense_columns, std::size_t sparse_columns) : dense_width(dense_columns), key_width(sparse_columns) {}

  std::size_t size() const { return labels.size(); }
  void resize(std::size_t rows);
  void append(const Rows& other);
  /// Takes what `write` wrote for rows of the same columns.
  void append(Reader& message);
  void write(Writer& message) const { message.put_array(labels).put_array(dense).put_array(keys); }
  /// Becomes the rows of `source` at `indices`.
  void gather(const Rows& source, std::span<const std::uint64_t> indices);
  /// Overwrites row `to`. `source` may be this object.
  void copy_row(std::size_t to, const Rows& source, std::size_t from);

  std::size_t dense_width = 0;
  std::size_t key_width = 0;
  Buffer<float> labels;        ///< 0 or 1. Zero where labels were not read.
  Buffer<float> dense;         ///< [rows, dense_width]. Before scaling, NaN stands for missing.
  Buffer<std::uint64_t> keys;  ///< [rows, key_width]
};

}  // namespace shoal
