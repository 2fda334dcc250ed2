#pragma once

#include <vector>

#include "kernels/product.h"

namespace shoal::kernels {

/// Computes matrix products in bf16 that skip the zeros of their left operand, with AVX-512 bf16 and VBMI2. Sums and
/// results are fp32. One object serves one thread.
class SparseBf16Matmul {
 public:
  /// `panel_bytes` is that of the `CpuFamily`, and does not change the result.
  static void pack(ConstMatrix b, std::size_t panel_bytes, PackedMatrix& packed);
  void multiply(Operand a, const PackedMatrix& b, const Result& out);

  /// The nonzeros of 64 columns of the left operand, row after row. A zero makes each row's count even.
  struct Nonzeros {
    Buffer<std::uint16_t> values;
    Buffer<std::uint16_t> offsets;  ///< These say where each value's row of a panel is.
    Buffer<std::uint32_t> starts;   ///< Row r has the values from `starts[r]` up to `starts[r + 1]`.
  };

 private:
  void find_nonzeros(Operand a);

  Buffer<std::uint32_t> rounded_;
  std::vector<Nonzeros> blocks_;
};

}  // namespace shoal::kernels
