#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "data/schema.h"
#include "graph/graph.h"

namespace shoal {

/// Holds, for each place along an axis of a tensor, a hash of what that place stands for: a dense column, one value of
/// a field's embedding, a pair of fields, or a layer's unit. Models with other columns agree on these keys.
using Axis = std::vector<std::uint64_t>;

/// The axes of one parameter. A vector counts as one row.
struct ParameterAxes {
  /// Models with other columns agree on this name, which has a field's name in place of its number.
  std::string identity;
  Axis rows;
  Axis columns;
};

std::uint64_t dense_column_key(std::string_view name);

/// Follows the columns of `schema` through `graph`, and returns the axes of each parameter by its name.
std::map<std::string, ParameterAxes> parameter_axes(const Graph& graph, const Schema& schema);

}  // namespace shoal
