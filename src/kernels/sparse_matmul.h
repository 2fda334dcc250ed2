#pragma once

#include "kernels/nonzero_mask.h"
#include "kernels/product.h"

namespace shoal::kernels {

constexpr std::size_t kLeastSparseColumns = 16;

/// Computes out = a * b in fp32, or with `adds` out += a * b, and skips the zeros of `a`. Half or more of a ReLU's
/// output, and of its gradient, is zeros. `nonzeros` describes `a` as it is read. `out` has at least
/// `kLeastSparseColumns` columns. `panel_bytes` is that of the `CpuFamily`, and does not change the result.
void multiply_sparse(Operand a, const NonzeroMask& nonzeros, ConstMatrix b, bool adds, Matrix out,
                     std::size_t panel_bytes);

}  // namespace shoal::kernels
