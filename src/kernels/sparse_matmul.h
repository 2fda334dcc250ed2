#pragma once

#include <cstdint>

#include "base/buffer.h"
#include "kernels/matrix.h"

// These matrix products skip the zeros of their first operand. Most of a ReLU's output, and of its gradient, is zeros.

namespace shoal::kernels {

/// A bit mask of the values of a matrix that may be other than zero. It has one word for each row and each block of 64
/// columns.
class NonzeroMask {
 public:
  static constexpr std::size_t kBlock = 64;

  /// Sets the mask from `matrix`. Only a value with no bit set counts as zero.
  void find(ConstMatrix matrix);
  /// Makes this the mask of the transpose of `other`'s matrix.
  void transpose(const NonzeroMask& other);

  std::size_t rows() const { return rows_; }
  std::size_t columns() const { return columns_; }
  std::size_t count() const { return count_; }
  /// Returns the mask of one block of columns, with one word for each row.
  const std::uint64_t* block(std::size_t index) const { return words_.data() + index * rows_; }

 private:
  void reshape(std::size_t rows, std::size_t columns);

  std::size_t rows_ = 0;
  std::size_t columns_ = 0;
  std::size_t count_ = 0;
  Buffer<std::uint64_t> words_;
};

/// One side of a matrix product: a matrix, and how it is to be read.
struct Operand {
  ConstMatrix matrix;
  bool is_transposed = false;
  /// If this is set, each float is two bf16 values, which are neighbours in the dimension that the product sums over.
  /// It must be set for both operands or neither, and with AVX-512 it needs `has_bf16`.
  bool is_paired = false;
};

constexpr std::size_t kLeastSparseColumns = 16;

/// Computes out = a * b, or with `adds` out += a * b. `nonzeros` describes `a` as it is read. `out` has at least
/// `kLeastSparseColumns` columns.
void multiply_sparse(Operand a, const NonzeroMask& nonzeros, Operand b, bool adds, Matrix out);

}  // namespace shoal::kernels
