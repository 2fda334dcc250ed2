#pragma once

#include <cstdint>

#include "kernels/matrix.h"

// These kernels gather embeddings, scatter their gradients, and compute the products between them.

namespace shoal::kernels {

/// Says which table row each field of each sample uses. A table row has `width` weights: `dim` factors and then,
/// perhaps, linear weights.
struct FieldSlots {
  const std::uint32_t* slots = nullptr;  ///< [samples, count]
  std::size_t count = 0;
  std::size_t dim = 0;
  std::size_t width = 0;
};

/// Lays the factors of each sample's fields side by side in `embedded`, which may have no columns. Unless `wide` is
/// null, it gets the sum of each sample's first linear weights.
void gather(const FieldSlots& fields, const float* table_rows, Matrix embedded, float* wide);

/// Adds the gradients of `gather`'s results to `row_gradients`, which is laid out like the table rows.
void scatter(const FieldSlots& fields, ConstMatrix embedded_gradients, const float* wide_gradients,
             float* row_gradients);

/// Writes the dot products of all pairs of vectors in each row, in the order (1, 0), (2, 0), (2, 1) and so on. A row of
/// `vectors` holds vectors of `dim` values, one after the other.
void pair_dots(ConstMatrix vectors, std::size_t dim, Matrix dots);

/// Adds the gradient of `pair_dots` to `vector_gradients`.
void pair_dots_backward(ConstMatrix vectors, std::size_t dim, ConstMatrix dot_gradients, Matrix vector_gradients);

// These two kernels are a factorization machine, fused with the gather and the scatter.

/// The two terms of a factorization machine, or their gradients, with one value for each sample.
template <typename T>
struct FmTerms {
  T* wide;
  T* pairs;  ///< This is the sum of the dot products of all pairs of fields.
};

/// Does what `gather` does, puts the sum of each sample's factors in `sums`, and computes the `terms`.
void fm_forward(const FieldSlots& fields, const float* table_rows, Matrix embedded, Matrix sums, FmTerms<float> terms);

/// Adds to `row_gradients`, which is laid out like the table rows, the gradient that comes through the terms and the
/// one that comes through `embedded`. `embedded_gradients` may be one row of zeros, with a stride of 0.
void fm_backward(const FieldSlots& fields, ConstMatrix embedded, ConstMatrix sums, FmTerms<const float> term_gradients,
                 ConstMatrix embedded_gradients, float* row_gradients);

}  // namespace shoal::kernels
