#pragma once

#include "device/step_values.h"
#include "kernels/interpolation.h"

// These kernels run `op::PiecewiseLinear`. Its slopes, and the vectors at its whole positions, are [curves, points,
// size].

namespace shoal::device {

/// Sums the slopes up to each point. An item is one value of one point.
struct SumSlopes {
  SHOAL_HOST_DEVICE void operator()(std::size_t at) const {
    float sum = 0;
    for (std::size_t slope = at - at / curves.size % curves.points * curves.size; slope <= at; slope += curves.size)
      sum += slopes[slope];
    points[at] = factor * sum;
  }

  kernels::Curves curves;
  const float* slopes;
  float* points;
  float factor;
};

/// Gives each slope the gradients of all points from its own on. An item is one value of one slope.
struct SumSlopesBackward {
  SHOAL_HOST_DEVICE void operator()(std::size_t at) const {
    float sum = 0;
    for (std::size_t i = 0; i < curves.points - at / curves.size % curves.points; ++i)
      sum += fixed_point.read(point_sums[at + i * curves.size]);
    gradients[at] = factor * sum / fixed_point.units_in_one();
  }

  kernels::Curves curves;
  FixedPoint fixed_point;
  const std::int64_t* point_sums;
  float* gradients;
  float factor;
};

/// Interpolates between the `points` around each position of a row. If `point_sums` is set, `values` are the gradients
/// of the result instead, and are added to those of the points.
struct Interpolate {
  SHOAL_HOST_DEVICE void operator()(Index row, Warp warp) const {
    warp.for_each(values.columns, [&](Index column) {
      const Index curve = column / size;
      const float position = std::fmin(std::fmax(positions(row, curve), 0.0F), static_cast<float>(point_count - 1));
      const Index point = std::min(static_cast<Index>(position), point_count - 2);
      const float share = position - static_cast<float>(point);
      const Index below = (curve * point_count + point) * size + column % size;
      if (point_sums == nullptr) {
        values.put(row, column, points[below] + (points[below + size] - points[below]) * share);
        return;
      }
      const float gradient = values(row, column) * fixed_point.units_in_one();
      fixed_point.add(point_sums + below, gradient - gradient * share);
      fixed_point.add(point_sums + below + size, gradient * share);
    });
  }

  Tensor positions;
  Tensor values;
  Index point_count;
  Index size;
  const float* points;
  std::int64_t* point_sums;
  FixedPoint fixed_point;
};

}  // namespace shoal::device
