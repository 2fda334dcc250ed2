#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "model/frozen_model.h"

namespace shoal {

/// Holds, for each place along an axis of a tensor, a hash of what that place stands for: a dense input, one value of
/// a field's embedding, a pair of fields, or a layer's unit. Models with other columns agree on these keys.
using Axis = std::vector<std::uint64_t>;

/// The axes of one parameter. A vector counts as one row, and slopes have a row for each position.
struct ParameterAxes {
  /// Models with other columns agree on this name, which has a field's name in place of its number.
  std::string identity;
  Axis rows;
  Axis columns;
};

/// Returns the axis of the dense values that the model gets of a row.
Axis dense_axis(const FrozenModel& model);

/// Follows the model's columns through its graph, and returns the axes of each parameter by its name.
std::map<std::string, ParameterAxes> parameter_axes(const FrozenModel& model);

}  // namespace shoal
