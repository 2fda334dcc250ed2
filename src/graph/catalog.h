#pragma once

#include <span>
#include <string_view>

#include "graph/builder.h"

namespace shoal {

/// One built-in model: its names, and the function that builds its graph.
struct CatalogEntry {
  std::string_view name;        ///< This is the value of `--model`.
  std::string_view class_name;  ///< Its classes in `shoal.model.ctr` and `shoal.torch` have this name.
  /// The last node that this adds gives the outputs of all labels, in their order.
  void (*build)(GraphBuilder& model);
  std::string_view summary;  ///< This is a sentence for the docstrings of its classes.
};

std::span<const CatalogEntry> catalog();

/// Builds the graph of the model that `options` names, which must be in the catalog. Throws an `InputError` if the
/// model cannot be built for `inputs`.
Graph build_graph(const ModelOptions& options, const ModelInputs& inputs);

/// Returns the parts that the model of `options` has on any data.
ModelParts parts_of(const ModelOptions& options);

}  // namespace shoal
