#include "data/history_options.h"
#include "files/join_files.h"
#include "model/frozen_model.h"
#include "prepare/join_builder.h"
#include "python/bindings.h"

// These bindings open the tables that are joined to the data, and give a trained model newer ones.

namespace shoal::python {
namespace {

ModuleInputs with_joins(ModuleInputs inputs, const std::vector<JoinSource>& tables, const Source* log,
                        std::size_t threads, std::optional<std::uint64_t> memory_limit, const std::string& cache,
                        const Context& context) {
  const Hosts one_host;
  inputs.preprocessor.joins = updated_joins(inputs.schema, inputs.preprocessor.joins.get(), tables, log,
                                            {threads, context, one_host, memory_limit, cache});
  return inputs;
}

FrozenModel with_joins_of(FrozenModel model, const ModuleInputs& inputs) {
  model.preprocessor.joins = inputs.preprocessor.joins;
  return model;
}

}  // namespace

void bind_joins(nb::module_& module) {
  nb::class_<JoinSource>(module, "JoinSource")
      .def(nb::init<std::shared_ptr<const Source>, const std::string&>(), "rows"_a, "key"_a);
  nb::class_<JoinedSource, Source>(module, "JoinedSource")
      .def(nb::init<const Source&, std::vector<JoinSource>, ColumnOptions>(), "data"_a, "tables"_a, "options"_a,
           nb::keep_alive<1, 2>());
  nb::class_<HistoryEntry>(module, "HistoryEntry")
      .def_static("parse", &HistoryEntry::parse, "text"_a)
      .def_prop_ro("column", &HistoryEntry::column)
      .def_ro("length", &HistoryEntry::length);
  module.def("split_join", split_join, "entry"_a);
  module.def("options_for_joins", options_for_joins, "data"_a);
  module.def("with_joins", with_joins, "inputs"_a, "tables"_a, "log"_a.none(), "threads"_a, "memory_limit"_a.none(),
             "cache"_a, "context"_a, WithoutGil());
  module.def("takes_newer_tables", takes_newer_tables, "own"_a, "other"_a);
  module.def("with_joins_of", with_joins_of, "model"_a, "inputs"_a);
}

}  // namespace shoal::python
