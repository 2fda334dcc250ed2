#pragma once

#include <array>
#include <memory>

#include "kernels/dedup_matmul.h"
#include "kernels/sparse_matmul.h"
#include "kernels/workspace.h"
#include "shoal/options.h"

namespace shoal::kernels {

/// Returns whether this CPU multiplies bfloat16 in hardware.
bool has_bf16();

/// Computes the three matrix products of a linear layer, on the calling thread alone. Weights are [outputs, inputs], as
/// in PyTorch. One object serves one thread, and keeps a plan for each shape that it meets.
///
/// Products run on oneDNN, unless a hint about `a` saves enough work: that it has few `nonzeros`, or `embedded` vectors
/// that repeat. Vectors that repeat are multiplied in fp32 at either precision.
class Matmul {
 public:
  /// With bf16, the operands are rounded to it, and sums and results stay fp32.
  explicit Matmul(Precision precision);
  Matmul(const Matmul&) = delete;
  Matmul& operator=(const Matmul&) = delete;
  ~Matmul();

  /// Computes out = a * transposed(b).
  void multiply_transposed(ConstMatrix a, ConstMatrix b, Matrix out, const NonzeroMask* nonzeros = nullptr);
  void multiply_transposed(ConstMatrix a, ConstMatrix b, Matrix out, const EmbeddingSlots& embedded);
  /// Computes out = a * b, or with `adds` adds that product to `out`.
  void multiply(ConstMatrix a, ConstMatrix b, bool adds, Matrix out, const NonzeroMask* nonzeros = nullptr);
  /// Computes out = transposed(a) * b, or with `adds` adds that product to `out`.
  void transposed_product(ConstMatrix a, ConstMatrix b, bool adds, Matrix out, const NonzeroMask* nonzeros = nullptr);

 private:
  class Plans;

  bool is_sparse_enough(const NonzeroMask* nonzeros, Matrix out) const;
  /// Multiplies only the nonzeros of `a`. `nonzeros` describes the matrix of `a` as it is stored, not as it is read.
  void multiply_nonzeros(Operand a, const NonzeroMask& nonzeros, Operand b, bool adds, Matrix out);

  Precision precision_;
  bool has_amx_;  ///< With AMX, oneDNN multiplies bf16 faster than Shoal's own kernels can.
  DedupMatmul dedup_;
  std::array<Workspace, 2> pairs_;
  NonzeroMask paired_;
  NonzeroMask transposed_;
  std::unique_ptr<Plans> plans_;
};

}  // namespace shoal::kernels
