#pragma once

#include <span>
#include <string_view>

#include "graph/builder.h"

namespace shoal {

constexpr std::string_view kRetrievalTask = "retrieval";
constexpr std::string_view kRetrievalModel = "two-tower";

/// Returns whether the options ask for retrieval, by its task or by its model.
inline bool is_retrieval(const ModelOptions& model) {
  return model.task == kRetrievalTask || model.name == kRetrievalModel;
}

/// One built-in model: its names, and the function that builds its graph.
struct CatalogEntry {
  std::string_view name;        ///< This is the value of `--model`.
  std::string_view class_name;  ///< Its classes in `shoal.model.ctr` and `shoal.torch` have this name.
  /// The last node that this adds gives the outputs of all labels, in their order.
  void (*build)(GraphBuilder& model);
  std::string_view summary;  ///< This is a sentence for the docstrings of its classes.
  /// Each label can only follow the one before it, and its output bias is for its probability after that one.
  bool chains_labels = false;
  /// The model does not take these flags, although it has the part that they are for.
  std::array<std::string_view, 3> lacks{};
};

std::span<const CatalogEntry> catalog();
/// Throws an `InputError` if there is no such model.
const CatalogEntry& catalog_entry(std::string_view name);

/// Builds the graph of the model that `options` names, which must be in the catalog. Throws an `InputError` if the
/// model cannot be built for `inputs`.
Graph build_graph(const ModelOptions& options, const ModelInputs& inputs);

/// Returns the parts that the model of `options` has on any data.
ModelParts parts_of(const ModelOptions& options);

}  // namespace shoal
