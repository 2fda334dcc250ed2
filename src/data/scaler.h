#pragma once

#include <vector>

#include "base/hosts.h"
#include "data/rows.h"

namespace shoal {

/// Dense columns become (signed log1p(x) - mean) * factor, kept within `kLimit`. Missing values become 0.
struct Scaler {
  /// A value far outside the training data must not swamp a prediction.
  static constexpr float kLimit = 10;

  /// A scaler that only turns missing values into 0.
  static Scaler none(std::size_t columns) {
    return {std::vector<float>(columns, 0), std::vector<float>(columns, 1), false};
  }
  /// Fits on all hosts' `rows`, and scales them. The result does not depend on the number of threads.
  static Scaler fit_and_apply(Rows& rows, std::size_t threads, const Hosts& hosts = Hosts());
  void apply(Rows& rows, std::size_t threads = 1) const;

  void write(Writer& message) const { message.put_array(means).put_array(factors).put(enabled); }
  static Scaler read(Reader& message) {
    return {message.vector<float>(), message.vector<float>(), message.get<bool>()};
  }

  std::vector<float> means;
  std::vector<float> factors;  ///< 1 / standard deviation, or 0 for a column that does not vary.
  bool enabled = true;
};

}  // namespace shoal
