#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "prepare/passes.h"

namespace shoal {

/// The count, sum and sum of squares of the values in a dense column that are not missing.
struct Moments {
  void add(const Moments& other);
  double mean() const { return sum / std::max(count, 1.0); }
  /// Returns 1 / standard deviation, or 0 for a column that does not vary.
  double factor() const;

  double count = 0;
  double sum = 0;
  double squares = 0;
};

/// Returns the moments of each dense column, over all hosts' rows as `before` changes them.
std::vector<Moments> moments_of(const RowStore& rows, const PassContext& passes, const RowTransform& before);

/// The mean and the factor that standardize a dense column as (x - mean) * factor.
struct Standardization {
  float mean = 0;
  float factor = 0;  ///< The factor is 0 for a column that does not vary.
};

/// Fits the standardization of each dense column. The sums are of the distances from `centers`, one near the values of
/// each column, so a spread that is tiny beside the mean is not lost to rounding.
std::vector<Standardization> standardize_around(std::span<const float> centers, const RowStore& rows,
                                                const PassContext& passes, const RowTransform& before);

}  // namespace shoal
