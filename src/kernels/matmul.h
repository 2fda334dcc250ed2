#pragma once

#include <array>

#include "kernels/blocked_matmul.h"
#include "kernels/cpu_family.h"
#include "kernels/dedup_matmul.h"
#include "kernels/onednn_matmul.h"
#include "kernels/packed_matmul.h"
#include "kernels/sparse_bf16_matmul.h"
#include "kernels/sparse_matmul.h"
#include "kernels/workspace.h"
#include "shoal/options.h"

namespace shoal::kernels {

/// The left operand of a product, with what is known of its values.
struct LeftOperand {
  Operand values;
  const NonzeroMask* nonzeros = nullptr;  ///< If this is set, it describes the matrix as it is stored.
  EmbeddingSlots embedded{};
  bool is_nonnegative = false;
};

/// The right operand of products. It keeps the copies that kernels make of it, so that a layer's weights are
/// transposed, rounded and packed once for all tiles that use them.
class RightOperand {
 public:
  enum class Packing : std::uint8_t { kBf16, kSparseBf16, kInt8 };

  /// Borrows the matrix, and forgets the copies. Call it again whenever the values have changed.
  void assign(Operand values);

  const Operand& values() const { return values_; }
  /// Returns the matrix as it is read.
  ConstMatrix plain();
  const PackedMatrix& packed(Packing packing, const CpuFamily& family);

 private:
  Operand values_;
  bool has_transposed_ = false;
  Workspace transposed_;
  std::array<PackedMatrix, 3> packed_;
};

/// Computes matrix products on the calling thread, each with the kernel that suits its values and the CPU. One object
/// serves one thread.
class Matmul {
 public:
  /// `precision` is fp32, or one of bf16 and int8 that the CPU has. int8 serves only a left operand that is not
  /// negative, and the other products then take bf16 where that is faster.
  explicit Matmul(Precision precision, const Cpu& cpu = this_cpu());

  /// Returns whether it is of any use to find the `nonzeros` of a left operand.
  bool skips_zeros() const { return !uses_int8_ && most_density_ > 0; }
  /// The dimension that the product sums over must not be empty, or else `out` stays as it is.
  void multiply(const LeftOperand& a, RightOperand& b, const Result& out);
  /// Multiplies by a matrix that no other product uses.
  void multiply(const LeftOperand& a, ConstMatrix b, const Result& out);

 private:
  bool is_sparse_enough(const NonzeroMask* mask, Matrix out) const;
  void multiply_fp32(const LeftOperand& a, RightOperand& b, bool adds, Matrix out);

  CpuFamily family_;
  bool uses_int8_;
  bool uses_bf16_;
  double most_density_;
  RightOperand used_once_;
  NonzeroMask transposed_;
#ifdef __x86_64__
  OneDnnMatmul dense_;
#else
  BlockedMatmul dense_;
#endif
  DedupMatmul dedup_;
  PackedMatmul packed_;
  SparseBf16Matmul sparse_bf16_;
};

}  // namespace shoal::kernels
