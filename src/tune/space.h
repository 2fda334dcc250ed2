#pragma once

#include <cstdint>
#include <vector>

#include "train/report_json.h"

namespace shoal {

/// A parameter that differs among trials.
struct Dimension {
  enum class Kind : std::uint8_t { kGrid, kChoice, kUniform, kLogUniform };

  bool is_listed() const { return kind == Kind::kGrid || kind == Kind::kChoice; }

  std::string name;
  Kind kind = Kind::kGrid;
  Json values;  ///< How each that is listed is shown, or else the least and the greatest.
};

/// One trial's values.
struct Point {
  Json params = Json::object();
  std::vector<std::size_t> picks;  ///< For each dimension that is listed, the value's place.
};

/// The whole grid, `samples` times over, with the other dimensions drawn anew for each point. With more samples, the
/// first points stay the same.
std::vector<Point> points_of(const std::vector<Dimension>& space, int samples, std::uint64_t seed);

Json to_json(const std::vector<Dimension>& space);

}  // namespace shoal
