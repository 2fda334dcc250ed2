#pragma once

#include "kernels/matrix.h"

// These matrix products are for layers whose weights fit in the first cache. They need no plan for a shape, so the
// number of rows may change with each call, as that of a list tensor does. They are always in fp32.

namespace shoal::kernels {

/// Computes out = a * b, or with `adds` out += a * b.
void multiply_small(ConstMatrix a, ConstMatrix b, bool adds, Matrix out);

/// Adds transposed(a) * b to `out`.
void add_transposed_product_small(ConstMatrix a, ConstMatrix b, Matrix out);

/// Sets out[j][i] to from[i][j].
void transpose(ConstMatrix from, Matrix out);

}  // namespace shoal::kernels
