#pragma once

#include <cstdint>

#include "base/buffer.h"
#include "kernels/matrix.h"

// Matrix products that skip the zeros of their first factor. Most of what a ReLU lets through, either way, is zeros.

namespace shoal::kernels {

/// Where a matrix may be other than zero: a word of bits for each row and each block of 64 columns.
class NonzeroMask {
 public:
  static constexpr std::size_t kBlock = 64;

  /// Only a value without any bit counts as zero.
  void find(ConstMatrix matrix);
  /// Becomes that of the transposed matrix.
  void transpose(const NonzeroMask& other);

  std::size_t rows() const { return rows_; }
  std::size_t columns() const { return columns_; }
  std::size_t count() const { return count_; }
  /// One word for each row.
  const std::uint64_t* block(std::size_t index) const { return words_.data() + index * rows_; }

 private:
  void reshape(std::size_t rows, std::size_t columns);

  std::size_t rows_ = 0;
  std::size_t columns_ = 0;
  std::size_t count_ = 0;
  Buffer<std::uint64_t> words_;
};

/// A matrix, or one that is read as transposed.
struct Operand {
  ConstMatrix matrix;
  bool is_transposed = false;
  /// Each float is two bf16, which are neighbours in the dimension that the product sums over. It must hold for both
  /// factors, and with AVX-512 it needs `has_bf16`.
  bool is_paired = false;
};

constexpr std::size_t kLeastSparseColumns = 16;

/// out = a * b, or out += a * b. `nonzeros` is that of `a` as it is read. `out` has `kLeastSparseColumns` or more.
void multiply_sparse(Operand a, const NonzeroMask& nonzeros, Operand b, bool adds, Matrix out);

}  // namespace shoal::kernels
