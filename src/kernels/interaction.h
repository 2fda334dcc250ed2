#pragma once

#include <cstdint>

#include "kernels/matrix.h"

// A factorization machine, fused with the gather of its embeddings and the scatter of their gradients.

namespace shoal::kernels {

/// Which table row each field of each sample uses. A table row is `dim` factors and then one linear weight.
struct Fields {
  const std::uint32_t* slots = nullptr;  ///< [samples, count]
  std::size_t count = 0;
  std::size_t dim = 0;
};

/// For each sample: lays the factors of its fields side by side in `embedded`, puts their sum in `sums`, and
/// sets `logits` to its linear weights plus the dot products of all pairs of its fields.
void fm_forward(const Fields& fields, const float* table_rows, Matrix embedded, Matrix sums, float* logits);

/// Adds to `row_gradients`, which is laid out like the table rows, the gradient that comes through the logits
/// and the one that comes through `embedded`.
void fm_backward(const Fields& fields, ConstMatrix embedded, ConstMatrix sums, const float* logit_gradients,
                 ConstMatrix embedded_gradients, float* row_gradients);

}  // namespace shoal::kernels
