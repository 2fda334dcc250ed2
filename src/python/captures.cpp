#include <fmt/format.h>
#include <fmt/ranges.h>

#include "data/column_keys.h"
#include "data/padding.h"
#include "graph/graph_json.h"
#include "model/vectors.h"
#include "python/bindings.h"
#include "python/heads.h"
#include "shoal/error.h"
#include "train/captured_training.h"

// These bindings make a model of the engine from a captured module, and give its weights back by the module's indices.

namespace shoal::python {
namespace {

using Pair = std::pair<std::size_t, std::size_t>;
using UpdateTuple = std::tuple<double, std::optional<double>>;

const CapturedModule& module_of(const FrozenModel& model) {
  if (!model.captured) throw InputError("the model is no captured module.");
  return *model.captured;
}

/// Returns a model whose weights are zeros, and whose tables are empty.
FrozenModel captured_model(const ModuleInputs& inputs, const std::vector<std::string>& tasks, std::string_view graph,
                           const std::vector<Pair>& places, const std::vector<std::optional<std::size_t>>& paddings,
                           const std::string& description,
                           const std::vector<std::vector<std::uint64_t>>& ids_of_last_index) {
  FrozenModel model{.schema = inputs.schema,
                    .preprocessor = inputs.preprocessor,
                    .options = {.name = std::string(kCapturedName), .task = fmt::to_string(fmt::join(tasks, ","))},
                    .network = std::make_shared<Network>(graph_from_json(Json::parse(graph)))};
  set_tasks(model.schema.labels, model.options.task);
  model.heads = heads_of(model.schema.labels);
  model.weights.resize(model.network->layout().size());
  for (std::size_t table = 0; table < model.network->graph().inputs().tables.size(); ++table)
    model.tables.push_back(FrozenTable::from_rows({}, {}, {model.network->graph().table_width(table)}));

  auto vocabularies = std::make_shared<const CapturedModule::Vocabularies>(inputs.vocabularies);
  CapturedModule module{.vocabularies = [vocabularies] { return vocabularies; }, .description = description};
  for (const auto& [field, slot] : places) module.places.push_back({field, slot});
  for (const std::vector<std::uint64_t>& keys : ids_of_last_index) module.ids_of_last_index.emplace_back(keys);
  const std::vector<Field> fields = model.schema.fields();
  for (std::size_t i = 0; i < fields.size(); ++i) {
    CapturedModule::Filler& filler = module.fillers.emplace_back();
    filler = {ColumnKeys(fields[i].table).unknown(), paddings.at(i)};
    if (filler.index) filler.key = module.row_keys(fields[i], i)[*filler.index];
  }
  module.check_fits(model.network->graph(), model.schema);
  model.captured = std::make_shared<const CapturedModule>(std::move(module));
  return model;
}

std::vector<std::uint64_t> row_keys(const FrozenModel& model, std::size_t field) {
  return module_of(model).row_keys(model.schema.fields().at(field), field);
}

/// Returns those indices of a field that have a row in the table, and these rows.
auto rows_by_index(const FrozenModel& model, std::size_t field, std::size_t number) {
  const FrozenTable& table = model.tables.at(number);
  const std::vector<std::uint64_t> keys = row_keys(model, field);
  std::vector<const void*> found(keys.size());
  for (std::size_t first = 0; first < keys.size(); first += table.group())
    table.find(std::span(keys).subspan(first, std::min(table.group(), keys.size() - first)), &found[first]);
  const auto count = found.size() - static_cast<std::size_t>(std::ranges::count(found, nullptr));
  const std::pair result(new_array<std::int64_t>({count}), new_array<float>({count, table.width()}));
  for (std::size_t index = 0, next = 0; index < found.size(); ++index) {
    if (found[index] == nullptr) continue;
    result.first.data()[next] = static_cast<std::int64_t>(index);
    table.shape().read(found[index], table.width(), result.second.data() + next++ * table.width());
  }
  table.throw_if_changed();
  return result;
}

/// Returns the table row that pads a field's lists, and whether an empty list has nothing else.
auto padding_of(const FrozenModel& model, std::size_t field) {
  const CapturedModule::Filler& filler = module_of(model).fillers.at(field);
  const FrozenTable& table = model.tables[table_of(model, model.schema.fields()[field])];
  std::vector<float> row(table.width());
  if (const void* found = table.find_one(filler.key)) table.shape().read(found, row.size(), row.data());
  return std::pair(copy_array(row.data(), {row.size()}), filler.index.has_value());
}

/// Runs the model over a batch, whose `keys` are those of padded rows.
TrialPass trial_pass(const FrozenModel& model, const Input<float>& dense, const Input<std::int64_t>& keys,
                     bool is_training, std::span<const float> output_gradients) {
  Rows padded({.dense_width = model.preprocessor.dense_width(), .key_width = padded_width(model.schema.fields())});
  padded.resize(dense.shape(0));
  if (dense.size() != padded.dense.size() || keys.size() != padded.keys.size())
    throw InputError("the batch does not have the model's columns.");
  std::ranges::copy(values_of(dense), padded.dense.begin());
  std::ranges::copy(values_of(keys), padded.keys.begin());
  return run_trial_pass(model, without_padding(std::move(padded), model.schema), is_training, output_gradients);
}

CapturedTraining::Update update_from(const UpdateTuple& given) { return {std::get<0>(given), std::get<1>(given)}; }

}  // namespace

void bind_captures(nb::module_& module) {
  module.def("captured_model", captured_model, "inputs"_a, "tasks"_a, "graph"_a, "places"_a, "paddings"_a,
             "description"_a, "ids_of_last_index"_a);
  nb::class_<CapturedTraining>(module, "CapturedTraining")
      .def(
          "__init__",
          [](CapturedTraining* self, const FrozenModel& first, const std::map<std::string, UpdateTuple>& layers,
             const std::vector<std::vector<std::pair<std::size_t, UpdateTuple>>>& tables,
             const std::string& description) {
            new (self) CapturedTraining{.first = std::make_shared<FrozenModel>(first), .description = description};
            for (const auto& [name, update] : layers) self->layers[name] = update_from(update);
            for (const auto& table : tables) {
              auto& own = self->tables.emplace_back();
              for (const auto& [column, update] : table) own.emplace_back(column, update_from(update));
            }
          },
          "first"_a, "layers"_a, "tables"_a, "description"_a);

  nb::borrow<nb::class_<FrozenModel>>(module.attr("Model"))
      .def_prop_ro("is_captured", [](const FrozenModel& model) { return model.captured != nullptr; })
      .def_prop_ro("module_description", [](const FrozenModel& model) { return module_of(model).description; })
      .def_prop_ro("places",
                   [](const FrozenModel& model) {
                     std::vector<Pair> places;
                     for (const auto [field, slot] : module_of(model).places) places.emplace_back(field, slot);
                     return places;
                   })
      .def_prop_ro("table_widths",
                   [](const FrozenModel& model) {
                     std::vector<std::size_t> widths(model.tables.size());
                     std::ranges::transform(model.tables, widths.begin(), &FrozenTable::width);
                     return widths;
                   })
      .def("module_inputs",
           [](const FrozenModel& model) {
             return ModuleInputs{model.schema, model.preprocessor, *module_of(model).vocabularies()};
           })
      .def(
          "row_keys",
          [](const FrozenModel& model, std::size_t field) {
            const std::vector<std::uint64_t> keys = row_keys(model, field);
            return copy_array(keys.data(), {keys.size()});
          },
          "field"_a)
      .def("rows_by_index", rows_by_index, "field"_a, "table"_a)
      .def("padding_of", padding_of, "field"_a)
      .def(
          "outputs",
          [](const FrozenModel& model, const Input<float>& dense, const Input<std::int64_t>& keys, bool is_training) {
            const std::vector<float> outputs = trial_pass(model, dense, keys, is_training, {}).outputs;
            return copy_array(outputs.data(), {dense.shape(0), count_outputs(model.heads)});
          },
          "dense"_a, "keys"_a, "is_training"_a)
      .def(
          "gradients",
          [](const FrozenModel& model, const Input<float>& dense, const Input<std::int64_t>& keys,
             const Input<float>& of_outputs) {
            return trial_pass(model, dense, keys, true, values_of(of_outputs)).gradients;
          },
          "dense"_a, "keys"_a, "of_outputs"_a, "Returns a model that has the gradients in place of the weights.");
}

}  // namespace shoal::python
