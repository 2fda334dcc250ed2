#include "files/table_files.h"
#include "model/frozen_model.h"
#include "prepare/join_builder.h"
#include "python/bindings.h"

// These bindings open the tables that are joined to the data, and give a trained model newer ones.

namespace shoal::python {
namespace {

ModuleInputs with_tables(ModuleInputs inputs, const std::vector<TableSource>& tables, const Source* log,
                         std::size_t threads, std::optional<std::uint64_t> memory_limit, const Context& context) {
  const Hosts one_host;
  inputs.preprocessor.joins = updated_joins(inputs.schema, inputs.preprocessor.joins.get(), tables, log,
                                            {threads, context, one_host, memory_limit});
  return inputs;
}

FrozenModel with_tables_of(FrozenModel model, const ModuleInputs& inputs) {
  model.preprocessor.joins = inputs.preprocessor.joins;
  return model;
}

}  // namespace

void bind_joins(nb::module_& module) {
  nb::class_<TableSource>(module, "TableSource")
      .def(nb::init<std::shared_ptr<const Source>, const std::string&>(), "rows"_a, "key"_a);
  nb::class_<JoinedSource, Source>(module, "JoinedSource")
      .def(nb::init<const Source&, std::vector<TableSource>, ColumnOptions>(), "data"_a, "tables"_a, "options"_a,
           nb::keep_alive<1, 2>());
  module.def("split_join", split_join, "entry"_a);
  module.def("options_for_tables", options_for_tables, "data"_a);
  module.def("with_tables", with_tables, "inputs"_a, "tables"_a, "log"_a.none(), "threads"_a, "memory_limit"_a.none(),
             "context"_a, WithoutGil());
  module.def("with_tables_of", with_tables_of, "model"_a, "inputs"_a);
}

}  // namespace shoal::python
