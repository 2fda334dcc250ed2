#include "model/column_widths.h"
#include "model/model_folder.h"
#include "model/model_options.h"
#include "model/vectors.h"
#include "predict/evaluation.h"
#include "predict/row_predictor.h"
#include "python/bindings.h"
#include "python/errors.h"
#include "python/heads.h"
#include "shoal/error.h"
#include "train/report_json.h"
#include "train/run_folder.h"

namespace shoal::python {
namespace {

auto predict(const FrozenModel& model, const Source& source, std::size_t threads, const Context& context,
             const std::vector<std::string>& keep, const PredictOptions& options) {
  std::vector<float> predictions;
  std::vector<std::string> texts;
  {
    const nb::gil_scoped_release release;
    predictions = predict_source(Predictor::of(model, options, context), source, {.threads = threads, .texts = keep},
                                 context, &texts);
  }
  return std::pair(copy_rows(predictions, count_outputs(model.heads)), to_list(texts));
}

nb::typed<nb::list, nb::str> messages_to_python(const std::vector<Message>& messages) {
  nb::list list;
  for (const Message& message : messages) list.append(to_python(message));
  return list;
}

/// Returns the prediction, or a list of several, and the warnings. A list of them costs less than a `Context` that
/// calls Python.
std::pair<std::variant<float, std::vector<float>>, nb::typed<nb::list, nb::str>> predict_row(
    const RowPredictor& predictor, const std::vector<std::string_view>& cells) {
  std::vector<Message> warnings;
  float one = 0;
  std::vector<float> several(predictor.outputs() > 1 ? predictor.outputs() : 0);
  {
    const nb::gil_scoped_release without_gil;
    predictor.predict(cells, several.empty() ? std::span(&one, 1) : std::span(several),
                      {.warn = [&](const Message& warning) { warnings.push_back(warning); }});
  }
  if (several.empty()) return {one, messages_to_python(warnings)};
  return {std::move(several), messages_to_python(warnings)};
}

/// Scores rows whose cells are given column by column, and returns the predictions and the warnings. Messages call the
/// rows `origin`.
std::pair<Array<float>, nb::typed<nb::list, nb::str>> predict_columns(
    const RowPredictor& predictor, std::string_view origin, std::size_t rows,
    const std::vector<std::pair<std::string_view, std::vector<std::string_view>>>& columns,
    const std::vector<std::pair<std::string_view, std::string_view>>& shared_cells) {
  std::vector<Message> warnings;
  std::vector<float> predictions(rows * predictor.outputs());
  {
    const nb::gil_scoped_release without_gil;
    RowRequest request{.origin = origin};
    for (const auto& [name, text] : shared_cells) predictor.add_cell(request, true, name, text);
    for (std::size_t row = 0; row < rows; ++row, request.end_row()) {
      for (const auto& [name, cells] : columns) predictor.add_cell(request, false, name, cells.at(row));
    }
    predictor.predict(request, predictions, {.warn = [&](const Message& warning) { warnings.push_back(warning); }});
  }
  return {copy_rows(predictions, predictor.outputs()), messages_to_python(warnings)};
}

std::vector<std::string_view> row_roles(const RowPredictor& predictor) {
  std::vector<std::string_view> names;
  names.reserve(predictor.names().size());
  for (std::size_t i = 0; i < predictor.names().size(); ++i) names.push_back(predictor.name_of_role(i));
  return names;
}

std::map<std::string, Array<float>> layers_of(const FrozenModel& model) {
  std::map<std::string, Array<float>> layers;
  for (const Parameter& parameter : model.network->layout().parameters()) {
    layers[parameter.name] = copy_array(model.weights.data() + parameter.offset, {parameter.size});
  }
  return layers;
}

/// Returns the keys and the rows of each table.
auto tables_of(const FrozenModel& model) {
  std::vector<std::pair<Array<std::uint64_t>, Array<float>>> tables;
  for (const FrozenTable& table : model.tables) {
    tables.emplace_back(new_array<std::uint64_t>({table.rows()}), new_array<float>({table.rows(), table.width()}));
    table.copy_rows(tables.back().first.data(), tables.back().second.data());
  }
  return tables;
}

FrozenModel with_weights(const FrozenModel& model, const std::map<std::string, Input<float>>& layers,
                         const std::vector<std::pair<Input<std::uint64_t>, Input<float>>>& tables) {
  FrozenModel result = model;
  for (const Parameter& parameter : model.network->layout().parameters()) {
    const std::span<const float> values = values_of(layers.at(parameter.name));
    if (values.size() != parameter.size)
      throw InputError("the tensor " + parameter.name + " has another size than the model's.");
    std::copy(values.begin(), values.end(), result.weights.data() + parameter.offset);
  }
  if (tables.size() != model.tables.size()) throw InputError("the model has another number of tables.");
  for (std::size_t i = 0; i < tables.size(); ++i) {
    const auto& [keys, rows] = tables[i];
    result.tables[i] = FrozenTable::from_rows(values_of(keys), values_of(rows), {model.tables[i].width()});
  }
  return result;
}

}  // namespace

void bind_models(nb::module_& module) {
  module.def("threads_within", threads_within, "memory_limit"_a.none(), "threads"_a);
  module.def(
      "find_model", [](const std::string& folder) { return RunFolder::find_model(folder).string(); }, "folder"_a);
  module.def(
      "check_kept_columns",
      [](const std::vector<std::string>& keep, const Schema* schema) {
        check_kept_columns(keep, schema != nullptr ? heads_of(schema->labels) : Heads(1));
      },
      "keep"_a, "schema"_a.none() = nb::none());

  nb::class_<RowPredictor>(module, "RowPredictor")
      .def(nb::init<std::shared_ptr<const FrozenModel>>(), "model"_a)
      .def_prop_ro("columns", &RowPredictor::columns)
      .def_prop_ro("optional_columns", &RowPredictor::optional_columns)
      .def_prop_ro("roles", row_roles)
      .def_prop_ro("names", &RowPredictor::names)
      .def("predict", predict_row, "cells"_a)
      .def("predict_columns", predict_columns, "origin"_a, "rows"_a, "columns"_a, "shared"_a);

  const nb::class_<Baseline> baseline_class(module, "Baseline", "A model's scores, for another to be compared with.");

  nb::class_<FrozenModel>(module, "Model")
      .def_static(
          "load", [](const std::string& folder) { return load_model(folder); }, "folder"_a, WithoutGil())
      .def(
          "save",
          [](const FrozenModel& model, const std::string& folder, bool overwrite) {
            save_model(model, folder, overwrite);
          },
          "folder"_a, "overwrite"_a, WithoutGil())
      .def("predict", predict, "source"_a, "threads"_a, "context"_a, "keep"_a, "options"_a)
      .def(
          "analyze",
          [](const FrozenModel& model, const Source& source, const PredictOptions& options, std::size_t threads,
             const Context& context, const Baseline* baseline) {
            return to_text(to_json(
                analyze_source(Predictor::of(model, options, context), source, options, threads, context, baseline)));
          },
          "source"_a, "options"_a, "threads"_a, "context"_a, "baseline"_a.none(), WithoutGil())
      .def(
          "baseline",
          [](const FrozenModel& model, const Source& source, const PredictOptions& options, std::size_t threads,
             const Context& context) {
            return Baseline(Predictor::of(model, options, context), source, options, threads, context);
          },
          "source"_a, "options"_a, "threads"_a, "context"_a, WithoutGil())
      .def_prop_ro("heads", [](const FrozenModel& model) { return model.heads; })
      .def_ro("schema", &FrozenModel::schema)
      .def_prop_ro("weight_columns", [](const FrozenModel& model) { return model.schema.names(Role::kWeight); })
      .def_prop_ro("stages", [](const FrozenModel& model) { return model.preprocessor.stages; })
      .def_ro("options", &FrozenModel::options)
      .def_prop_ro("widths", [](const FrozenModel& model) { return field_widths(model.options, model.schema); })
      .def_prop_ro("table_rows", [](const FrozenModel& model) { return model.table_rows(); })
      .def_prop_ro("table_bytes", &FrozenModel::table_bytes)
      .def("quantized", &FrozenModel::quantized, WithoutGil())
      .def_prop_ro("unknown_keys", [](const FrozenModel& model) { return model.schema.unknown_keys(); })
      .def("inputs",
           [](const FrozenModel& model) {
             return ModuleInputs{model.schema, model.preprocessor, {}};
           })
      .def("layers", layers_of)
      .def("tables", tables_of)
      .def("with_weights", with_weights, "layers"_a, "tables"_a);

  nb::class_<StoredModule>(module, "StoredModule")
      .def_ro("inputs", &StoredModule::inputs)
      .def_ro("description", &StoredModule::description)
      .def_prop_ro("weights", [](const StoredModule& stored) { return stored.weights.string(); });
  module.def(
      "load_module", [](const std::string& folder) { return load_module(folder); }, "folder"_a, WithoutGil());
  module.def(
      "save_module",
      [](const ModuleInputs& inputs, const std::string& description, const nb::bytes& weights,
         const std::string& folder, bool overwrite) {
        const std::string_view bytes(weights.c_str(), weights.size());
        const nb::gil_scoped_release release;
        save_module(inputs, description, bytes, folder, overwrite);
      },
      "inputs"_a, "description"_a, "weights"_a, "folder"_a, "overwrite"_a);
}

}  // namespace shoal::python
