#pragma once

#include "kernels/matrix.h"

// These kernels are the passes of batch normalization over a tile. Each array has a value for each column.

namespace shoal::kernels {

/// Adds the sums of the columns of `a` to `sums`, and those of `a` times `b` to `products`.
void add_column_sums(ConstMatrix a, ConstMatrix b, double* sums, double* products);

/// The line (x - mean) * slope + offset of each column.
struct ColumnLines {
  const float* means = nullptr;
  const float* slopes = nullptr;
  const float* offsets = nullptr;
};

/// Sets `out` to the `lines` at `x`, and with `has_relu` to no less than 0. NaN stays NaN.
void normalize_columns(ConstMatrix x, ColumnLines lines, bool has_relu, Matrix out);

/// Takes the `lines` at `x` from `gradient`, and multiplies the rest by `factors`. That is written to `out`, or with
/// `adds` added to it.
void normalize_columns_backward(ConstMatrix x, ColumnLines lines, const float* factors, ConstMatrix gradient, bool adds,
                                Matrix out);

}  // namespace shoal::kernels
