#pragma once

#include <cstddef>

#include "kernels/matrix.h"

// These kernels evaluate piecewise-linear curves, which are given by their vectors at the positions 0, 1, 2 and so on.

namespace shoal::kernels {

/// The shape [count, points, size] of an array of curves, or of their slopes. There are at least two points.
struct Curves {
  std::size_t count = 0;
  std::size_t points = 0;
  std::size_t size = 0;
};

/// Sets each point of `sums` to `factor` times the sum of the slopes up to and including its own.
void sum_slopes(const Curves& curves, const float* slopes, float factor, float* sums);
/// Adds to the gradients of the slopes what follows from those of their sums.
void sum_slopes_backward(const Curves& curves, const float* sum_gradients, float factor, float* slope_gradients);

/// Writes the vectors of the curves at `positions` side by side. A row has a position for each curve, and one that lies
/// outside the points counts as the nearest end.
void interpolate(const Curves& curves, const float* points, ConstMatrix positions, Matrix out);
/// Adds to the gradients of the points.
void interpolate_backward(const Curves& curves, ConstMatrix positions, ConstMatrix gradient, float* point_gradients);

}  // namespace shoal::kernels
