#pragma once

#include "base/range.h"
#include "kernels/product.h"

namespace shoal::kernels {

/// Rounds some rows of `a`, as it is read, to bf16, and pads each with zeros to a multiple of 32 values. The stride of
/// `out` counts words of two values, and is a multiple of 16. `out` must have room for the next multiple of 16 rows.
/// It needs AVX-512 bf16.
void round_rows(Operand a, Range rows, std::uint32_t* out, std::size_t stride);

}  // namespace shoal::kernels
