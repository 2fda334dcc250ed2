#pragma once

#include <array>
#include <memory>

#include "kernels/dedup_matmul.h"
#include "kernels/sparse_matmul.h"
#include "kernels/workspace.h"
#include "shoal/options.h"

namespace shoal::kernels {

/// Whether this CPU multiplies bfloat16 in hardware.
bool has_bf16();

/// The three matrix products of a linear layer, on the calling thread alone. Weights are [outputs, inputs], as in
/// PyTorch. One object serves one thread, and keeps a plan for each shape it meets.
///
/// Products run on oneDNN, unless what they are told of `a` saves enough work: that it has few `nonzeros`, or
/// `embedded` vectors that repeat. The latter are multiplied in fp32 at either precision.
class Matmul {
 public:
  /// With bf16, the operands are rounded to it, and sums and results stay fp32.
  explicit Matmul(Precision precision);
  Matmul(const Matmul&) = delete;
  Matmul& operator=(const Matmul&) = delete;
  ~Matmul();

  /// out = a * transposed(b)
  void multiply_transposed(ConstMatrix a, ConstMatrix b, Matrix out, const NonzeroMask* nonzeros = nullptr);
  void multiply_transposed(ConstMatrix a, ConstMatrix b, Matrix out, const EmbeddingSlots& embedded);
  /// out = a * b
  void multiply(ConstMatrix a, ConstMatrix b, Matrix out, const NonzeroMask* nonzeros = nullptr);
  /// out = transposed(a) * b, or out += that
  void transposed_product(ConstMatrix a, ConstMatrix b, bool adds, Matrix out, const NonzeroMask* nonzeros = nullptr);

 private:
  class Plans;

  bool is_sparse_enough(const NonzeroMask* nonzeros, Matrix out) const;
  /// `nonzeros` is that of the matrix of `a`, as it is stored.
  void multiply_nonzeros(Operand a, const NonzeroMask& nonzeros, Operand b, bool adds, Matrix out);

  Precision precision_;
  bool has_amx_;  ///< oneDNN then has a unit for bf16 that nothing else keeps up with.
  DedupMatmul dedup_;
  std::array<Workspace, 2> pairs_;
  NonzeroMask paired_;
  NonzeroMask transposed_;
  std::unique_ptr<Plans> plans_;
};

}  // namespace shoal::kernels
