#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "prepare/passes.h"

namespace shoal {

/// Of the values in a dense column that are not missing.
struct Moments {
  void add(const Moments& other);
  double mean() const { return sum / std::max(count, 1.0); }
  /// 1 / standard deviation, or 0 for a column that does not vary.
  double factor() const;

  double count = 0;
  double sum = 0;
  double squares = 0;
};

/// For each dense column, over all hosts' rows as `before` changes them.
std::vector<Moments> moments_of(const RowStore& rows, const PassContext& passes, const RowTransform& before);

/// What standardizes a column: (x - mean) * factor.
struct Standardization {
  float mean = 0;
  float factor = 0;  ///< 0 for a column that does not vary.
};

/// For each dense column. The sums are of the distances from `centers`, one near the values of each column, so a spread
/// that is tiny beside the mean is not lost to rounding.
std::vector<Standardization> standardize_around(std::span<const float> centers, const RowStore& rows,
                                                const PassContext& passes, const RowTransform& before);

}  // namespace shoal
