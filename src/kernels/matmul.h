#pragma once

#include <memory>

#include "kernels/skipping.h"
#include "shoal/options.h"

namespace shoal::kernels {

/// Whether this CPU multiplies bfloat16 in hardware.
bool has_bf16();

/// The three matrix products of a linear layer, on the calling thread alone. Weights are [outputs, inputs], as in
/// PyTorch. One object serves one thread, and keeps a plan for each shape it meets.
///
/// Products run on oneDNN, unless they are told the `nonzeros` of `a` and those are few. Then they skip the rest.
class Matmul {
 public:
  /// With bf16, oneDNN's operands are rounded to it, and sums and results stay fp32.
  explicit Matmul(Precision precision);
  Matmul(const Matmul&) = delete;
  Matmul& operator=(const Matmul&) = delete;
  ~Matmul();

  /// out = a * transposed(b)
  void multiply_transposed(ConstMatrix a, ConstMatrix b, Matrix out, const Nonzeros* nonzeros = nullptr);
  /// out = a * b
  void multiply(ConstMatrix a, ConstMatrix b, Matrix out, const Nonzeros* nonzeros = nullptr);
  /// out += transposed(a) * b
  void add_transposed_product(ConstMatrix a, ConstMatrix b, Matrix out, const Nonzeros* nonzeros = nullptr);

 private:
  class Plans;

  bool skips(const Nonzeros* nonzeros, Matrix out) const;

  double most_density_;
  Nonzeros transposed_;
  std::unique_ptr<Plans> plans_;
};

}  // namespace shoal::kernels
