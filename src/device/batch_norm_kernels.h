#pragma once

#include "device/step_values.h"

// These kernels run `op::BatchNorm`.

namespace shoal::device {

/// Sets `sums` to the sums of `a` and of a times b for each unit, and then the number of rows. An item is one unit.
struct SumUnits {
  SHOAL_HOST_DEVICE void operator()(Index unit, Warp warp) const {
    const double sum = warp.sum_of(step->rows, [&](Index row) { return double{a(row, unit)}; });
    const double products = warp.sum_of(step->rows, [&](Index row) { return double{a(row, unit)} * b(row, unit); });
    if (warp.lane != 0) return;
    sums[unit] = sum;
    sums[a.columns + unit] = products;
    if (unit == 0) sums[2 * a.columns] = step->rows;
  }

  Tensor a;
  Tensor b;
  const StepValues* step;
  double* sums;
};

/// The parameters of a batch normalization, or their gradients, in the order of the graph.
struct NormParameters {
  float* weight;
  float* bias;
  float* mean;
  float* variance;
};

/// What one unit is normalized with, in both passes.
struct UnitStatistics {
  float mean;
  float variance;
  float factor;
  float gradient_offset;
  float gradient_slope;
};

/// Finds each unit's statistics from the `sums` of all workers. It takes the running ones if there are no sums, or just
/// one row.
struct FindStatistics {
  SHOAL_HOST_DEVICE void operator()(std::size_t unit) const {
    constexpr float kEpsilon = 1e-5F;
    UnitStatistics own{parameters.mean[unit], parameters.variance[unit]};
    if (const double rows = sums != nullptr ? sums[2 * units] : 0; rows > 1) {
      const double mean = sums[unit] / rows;
      own = {static_cast<float>(mean), static_cast<float>(sums[units + unit] / rows - mean * mean)};
    }
    own.factor = 1 / std::sqrt(std::fmax(own.variance, 0.0F) + kEpsilon);
    statistics[unit] = own;
  }

  NormParameters parameters;
  const double* sums;
  UnitStatistics* statistics;
  Index units;
};

/// Turns the `sums` of all workers' gradients into this worker's share of the parameters' gradients, and into what the
/// input's gradient needs.
struct FindNormGradients {
  SHOAL_HOST_DEVICE void operator()(std::size_t unit) const {
    const double rows = sums[2 * units];
    const double share = step->rows / rows;
    const bool has_batch = rows > 1;
    UnitStatistics& own = statistics[unit];
    gradients.bias[unit] = static_cast<float>(share * sums[unit]);
    gradients.weight[unit] = static_cast<float>(share * sums[units + unit]);
    gradients.mean[unit] = has_batch ? static_cast<float>(share * (parameters.mean[unit] - own.mean)) : 0;
    gradients.variance[unit] =
        has_batch ? static_cast<float>(share * (parameters.variance[unit] - own.variance * rows / (rows - 1))) : 0;
    own.gradient_offset = has_batch ? static_cast<float>(sums[unit] / rows) : 0;
    own.gradient_slope = has_batch ? static_cast<float>(sums[units + unit] / rows) : 0;
  }

  NormParameters parameters;
  NormParameters gradients;
  const StepValues* step;
  const double* sums;
  UnitStatistics* statistics;
  Index units;
};

/// Normalizes a row of `x` into `normalized` and `out`. Backward, it turns `out` from the result's gradient into the
/// input's.
struct Normalize {
  SHOAL_HOST_DEVICE void operator()(Index row, Warp warp) const {
    warp.for_each(out.columns, [&](Index unit) {
      const UnitStatistics own = statistics[unit];
      if (is_backward) {
        const float centered = out(row, unit) - own.gradient_offset - normalized(row, unit) * own.gradient_slope;
        return out.put(row, unit, centered * own.factor * weight[unit]);
      }
      const float value = (x(row, unit) - own.mean) * own.factor;
      normalized.put(row, unit, value);
      out.put(row, unit, value * weight[unit] + bias[unit]);
    });
  }

  Tensor x;
  Tensor normalized;
  Tensor out;
  const UnitStatistics* statistics;
  const float* weight;
  const float* bias;
  bool is_backward;
};

}  // namespace shoal::device
