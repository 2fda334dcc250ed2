#pragma once

#include <cstdint>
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
std::vector<Moments> moments_of(const RowStore& rows, const Passes& passes, const Change& before);

/// The usual scaling. Dense columns become (signed log1p(x) - mean) * factor, kept within `kLimit`, and missing values
/// 0.
struct Scaler {
  /// A value far outside the training data must not swamp a prediction.
  static constexpr float kLimit = 10;

  /// A scaler that only turns missing values into 0.
  static Scaler none(std::size_t columns) {
    return {std::vector<float>(columns, 0), std::vector<float>(columns, 1), false};
  }

  static Scaler fit(const RowStore& rows, const Passes& passes, const Change& before);

  /// The `exempt` columns only lose their missing values.
  void apply(Rows& rows, std::span<const std::size_t> exempt) const;

  void write(Writer& message) const { message.put_array(means).put_array(factors).put(enabled); }
  static Scaler read(Reader& message) { return {message.vector<float>(), message.vector<float>(), message.flag()}; }

  std::vector<float> means;
  std::vector<float> factors;
  bool enabled = true;
};

}  // namespace shoal
