#pragma once

#include <cstdint>

#include "kernels/matrix.h"

// These kernels gather embeddings, scatter their gradients, and compute the products between them.

namespace shoal::kernels {

/// Says which table row each field of each sample uses. A table row is `dim` factors and then, perhaps, one linear
/// weight.
struct FieldSlots {
  const std::uint32_t* slots = nullptr;  ///< [samples, count]
  std::size_t count = 0;
  std::size_t dim = 0;
  bool has_linear = true;
};

/// Lays the factors of each sample's fields side by side in `embedded`, and sets its logit to the sum of their linear
/// weights.
void gather(const FieldSlots& fields, const float* table_rows, Matrix embedded, float* logits);

/// Adds the gradients of `gather`'s logits and embeddings to `row_gradients`, which is laid out like the table rows.
void scatter(const FieldSlots& fields, const float* logit_gradients, ConstMatrix embedded_gradients,
             float* row_gradients);

/// Writes the dot products of all pairs of vectors in each row, in the order (1, 0), (2, 0), (2, 1) and so on. A row of
/// `vectors` holds vectors of `dim` values, one after the other.
void pair_dots(ConstMatrix vectors, std::size_t dim, Matrix dots);

/// Adds the gradient of `pair_dots` to `vector_gradients`.
void pair_dots_backward(ConstMatrix vectors, std::size_t dim, ConstMatrix dot_gradients, Matrix vector_gradients);

// These two kernels are a factorization machine, fused with the gather and the scatter. Its rows have a linear weight.

/// Lays the factors of each sample's fields side by side in `embedded`, puts their sum in `sums`, and sets its logit to
/// the linear weights plus the dot products of all pairs of its fields.
void fm_forward(const FieldSlots& fields, const float* table_rows, Matrix embedded, Matrix sums, float* logits);

/// Adds to `row_gradients`, which is laid out like the table rows, the gradient that comes through the logits and the
/// one that comes through `embedded`. `embedded_gradients` may be one row of zeros, with a stride of 0.
void fm_backward(const FieldSlots& fields, ConstMatrix embedded, ConstMatrix sums, const float* logit_gradients,
                 ConstMatrix embedded_gradients, float* row_gradients);

}  // namespace shoal::kernels
