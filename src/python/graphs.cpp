#include "graph/catalog.h"
#include "graph/graph_json.h"
#include "model/frozen_model.h"
#include "model/model_options.h"
#include "options/table.h"
#include "python/bindings.h"

// These bindings give the catalog of built-in models, and their graphs as the JSON that a manifest stores.

namespace shoal::python {
namespace {

/// A sparse column's name, the name under which it shares its ids or an empty one, and its most ids in a row.
using SparseTuple = std::tuple<std::string, std::string, std::size_t>;
/// A label's task, and its number of outputs.
using LabelTuple = std::pair<std::string, std::size_t>;

/// Returns the graph of a model for which there is no data, but only the definitions of its columns.
std::string graph_for_columns(const ModelOptions& options, const std::vector<std::string>& dense,
                              const std::vector<SparseTuple>& sparse, const std::vector<LabelTuple>& labels) {
  Schema schema;
  for (const std::string& name : dense) schema.columns.push_back({.name = name, .role = Role::kDense});
  for (const auto& [name, table, slots] : sparse) {
    schema.columns.push_back(
        {.name = name, .role = slots > 1 ? Role::kMulti : Role::kSparse, .slots = slots, .table = table});
  }
  for (const auto& [task, outputs] : labels)
    schema.labels.push_back({.task = task_named(task), .classes = std::vector<std::string>(outputs)});
  return graph_to_json(build_graph(options, model_inputs(options, schema))).dump();
}

}  // namespace

void bind_graphs(nb::module_& module) {
  module.attr("INITIAL_SLOPE_BOUND") = op::PiecewiseLinear::kInitialBound;
  module.attr("AUTO_MODEL") = kAutoModel;
  module.attr("AUTO_BASE_MODEL") = kAutoBaseModel;
  nb::class_<CatalogEntry>(module, "CatalogEntry")
      .def_ro("name", &CatalogEntry::name)
      .def_ro("class_name", &CatalogEntry::class_name)
      .def_ro("summary", &CatalogEntry::summary);
  module.def("catalog", [] { return std::vector(catalog().begin(), catalog().end()); });
  module.def("build_graph", graph_for_columns, "options"_a, "dense"_a, "sparse"_a, "labels"_a);
  module.def(
      "graph_of", [](const FrozenModel& model) { return graph_to_json(model.network->graph()).dump(); }, "model"_a);
}

}  // namespace shoal::python
