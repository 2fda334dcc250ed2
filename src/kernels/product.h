#pragma once

#include <cstdint>

#include "base/buffer.h"
#include "kernels/matrix.h"

// These are the parts of a matrix product that all of its kernels share.

namespace shoal::kernels {

/// One side of a matrix product: a matrix as it is stored, and whether the product reads its transpose.
struct Operand {
  /// These return the shape as it is read.
  std::size_t rows() const { return is_transposed ? stored.columns : stored.rows; }
  std::size_t columns() const { return is_transposed ? stored.rows : stored.columns; }

  ConstMatrix stored;
  bool is_transposed = false;
};

/// Where a product is written, and what is done to it on the way.
struct Result {
  Matrix matrix;
  bool adds = false;                 ///< The product is added to what the matrix holds.
  const float* relu_bias = nullptr;  ///< If this is set, each row then gets this bias and a ReLU. NaN stays NaN.
};

/// The right operand of a product, rounded to bf16 or int8 and laid out for one kernel. It has no rows until it is
/// packed.
struct PackedMatrix {
  std::size_t rows = 0;
  std::size_t panel_columns = 0;  ///< For a sparse product, a panel has at most so many columns.
  Buffer<std::uint32_t> words;
  Buffer<float> scales;  ///< In int8, each column's integers count in its own unit.
};

}  // namespace shoal::kernels
