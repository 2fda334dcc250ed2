#include "graph/catalog.h"
#include "graph/graph_json.h"
#include "model/frozen_model.h"
#include "python/bindings.h"

// These bindings give the catalog of built-in models, and their graphs as the JSON that a manifest stores.

namespace shoal::python {

void bind_graphs(nb::module_& module) {
  nb::class_<CatalogEntry>(module, "CatalogEntry")
      .def_ro("name", &CatalogEntry::name)
      .def_ro("class_name", &CatalogEntry::class_name)
      .def_ro("summary", &CatalogEntry::summary);
  module.def("catalog", [] { return std::vector(catalog().begin(), catalog().end()); });
  module.def(
      "graph_of", [](const FrozenModel& model) { return graph_to_json(model.network->graph()).dump(); }, "model"_a);
}

}  // namespace shoal::python
