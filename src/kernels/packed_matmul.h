#pragma once

#include "kernels/product.h"

namespace shoal::kernels {

/// Computes dense matrix products in bf16 or int8, with AVX-512 or with AMX. Sums and results are fp32, or exact
/// integers. The right operand is packed beforehand, and the left one a few rows at a time, just before they are used.
/// One object serves one thread.
class PackedMatmul {
 public:
  explicit PackedMatmul(bool uses_amx) : uses_amx_(uses_amx) {}

  static void pack_bf16(ConstMatrix b, PackedMatrix& packed);
  /// Rounds each column to integers up to ±127, in a unit of its own.
  static void pack_int8(ConstMatrix b, PackedMatrix& packed);

  void multiply_bf16(Operand a, const PackedMatrix& b, const Result& out);
  /// Rounds each row of `a` to integers up to 255, in a unit of its own. No value of `a` may be negative.
  void multiply_int8(ConstMatrix a, const PackedMatrix& b, const Result& out);

 private:
  bool uses_amx_;
  Buffer<std::uint32_t> block_;  ///< These are the rows of the left operand that are being multiplied.
};

}  // namespace shoal::kernels
