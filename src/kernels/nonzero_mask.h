#pragma once

#include <cstdint>

#include "base/buffer.h"
#include "kernels/matrix.h"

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

}  // namespace shoal::kernels
