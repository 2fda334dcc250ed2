#pragma once

#include <cstdint>
#include <vector>

#include "train/report_json.h"

namespace shoal {

/// One hyperparameter of a search space, with the values or the range that its trials draw from.
struct Dimension {
  enum class Kind : std::uint8_t { kGrid, kChoice, kUniform, kLogUniform };

  bool is_listed() const { return kind == Kind::kGrid || kind == Kind::kChoice; }

  std::string name;
  Kind kind = Kind::kGrid;
  /// For a grid or a choice, how each value is shown. For a range, the least value and the greatest.
  Json values;
};

/// The hyperparameter values of one trial.
struct Point {
  Json params = Json::object();
  std::vector<std::size_t> picks;  ///< For each dimension that lists its values, the index of the chosen one.
};

/// Returns the whole grid, `samples` times over, with the other dimensions drawn anew for each point. With more
/// samples, the first points stay the same.
std::vector<Point> points_of(const std::vector<Dimension>& space, int samples, std::uint64_t seed);

Json to_json(const std::vector<Dimension>& space);

}  // namespace shoal
