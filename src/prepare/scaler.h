#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "prepare/passes.h"

namespace shoal {

/// Applies the default scaling to dense columns. A value becomes (signed log1p(x) - mean) * factor, kept within
/// `kLimit`, and a missing value becomes 0. The `linear` columns go without the logarithm.
struct Scaler {
  /// A value far outside the training data must not swamp a prediction.
  static constexpr float kLimit = 10;

  /// Returns a scaler that only turns missing values into 0.
  static Scaler none(std::size_t columns) {
    return {std::vector<float>(columns, 0), std::vector<float>(columns, 1), false};
  }

  /// Under the first `revision`, no column is linear.
  static Scaler fit(const RowStore& rows, const PassContext& passes, const RowTransform& before, int revision);

  bool is_linear(std::size_t column) const { return std::ranges::binary_search(linear, column); }
  /// Returns whether a column is linear, and float32 has only a few values within its spread.
  bool is_coarse(std::size_t column) const;
  /// Adds a column that is scaled as `column` of `other` is.
  void append(const Scaler& other, std::size_t column);

  /// The `exempt` columns only lose their missing values.
  void apply(Rows& rows, std::span<const std::size_t> exempt) const;

  void write(Writer& message) const;
  static Scaler read(Reader& message);

  std::vector<float> means;
  std::vector<float> factors;
  bool enabled = true;
  /// These columns, in rising order, have so small a spread beside their mean that the logarithm would round it away.
  std::vector<std::size_t> linear{};
};

}  // namespace shoal
