#pragma once

#include <nlohmann/json.hpp>

#include "graph/graph.h"

// A manifest stores a graph in this form, and Python reads it so. docs/reference/formats.md describes it.

namespace shoal {

/// Each node is an object with its operator's name as "op", its "inputs", its operator's members under their own names,
/// and its "width". A list tensor's node also has its field as "list".
nlohmann::ordered_json graph_to_json(const Graph& graph);

/// Works out the shapes anew, so "width" and "list" may be left out. Throws an `InputError` or an error of the JSON
/// library unless the graph is whole.
Graph graph_from_json(const nlohmann::ordered_json& json);

}  // namespace shoal
