#pragma once

#include <cstddef>

#include "kernels/matrix.h"

// These kernels read a row as several vectors. With `adds`, a kernel adds to `out`, and otherwise overwrites it.

namespace shoal::kernels {

/// The shape of a row that is read as `groups` groups, each of `count` vectors of `size` values.
struct VectorGroups {
  std::size_t groups = 1;
  std::size_t count = 1;
  std::size_t size = 1;
};

/// Writes the sum of each group's vectors.
void sum_vectors(VectorGroups shape, ConstMatrix x, Matrix out);
void sum_vectors_backward(VectorGroups shape, ConstMatrix gradient, bool adds, Matrix out);

/// Writes the greatest value in each place of each group's vectors, or NaN if there is one. No group is empty.
void max_vectors(VectorGroups shape, ConstMatrix x, Matrix out);
/// Adds each value of `gradient` to `out`, in the first place where `x` has the `greatest` value.
void max_vectors_backward(VectorGroups shape, ConstMatrix x, ConstMatrix greatest, ConstMatrix gradient, Matrix out);

/// Writes the softmax of each vector of `size` values.
void softmax_vectors(std::size_t size, ConstMatrix x, Matrix out);
/// Gives `out` the gradient of the input of `softmax_vectors`, whose result was `shares`.
void softmax_vectors_backward(std::size_t size, ConstMatrix shares, ConstMatrix gradient, bool adds, Matrix out);

}  // namespace shoal::kernels
