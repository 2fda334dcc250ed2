#include "model/model_options.h"

#include "base/checks.h"
#include "base/messages.h"
#include "base/text.h"
#include "model/column_widths.h"
#include "options/settings.h"
#include "options/table.h"
#include "prepare/target_statistics.h"

namespace shoal {
namespace {

bool has_part(const std::string& model, std::string_view part) {
  const ModelParts parts = parts_of({.name = model});
  return part == "wide" ? parts.wide : part == "deep" ? parts.deep : parts.embedding;
}

std::vector<std::string> models_of_catalog() {
  std::vector<std::string> models = choices_of("--model");
  std::erase(models, kAutoModel);
  return models;
}

std::vector<std::string> models_with_part(std::string_view part) {
  std::vector<std::string> models = models_of_catalog();
  std::erase_if(models, [&](const std::string& model) { return !has_part(model, part); });
  return models;
}

/// Throws unless `model` is among the `models` to which `subject` applies.
void require_among(const std::string& model, const std::vector<std::string>& models, std::string_view subject) {
  choice_index("--model", model);
  if (std::ranges::count(models, model == kAutoModel ? kAutoBaseModel : std::string_view(model)) > 0) return;
  throw InputError(format_message("{} does not apply to the model {}, but only to {}.", setting_name(subject), model,
                                  fmt::join(models, ", ")));
}

/// Returns the place of the field that attends over a list: a history's item, or else the column that `--share` names
/// first, or else the first single id that shares the list's table.
std::optional<std::size_t> candidate_for(const Field& list, const std::vector<Field>& fields, const Schema& schema) {
  const History* history = schema.history_named(list.name);
  const std::string& preferred = history != nullptr ? history->item : list.table;
  std::optional<std::size_t> candidate;
  for (std::size_t i = 0; i < fields.size(); ++i) {
    if (fields[i].table != list.table || fields[i].is_list()) continue;
    if (!candidate || fields[i].name == preferred) candidate = i;
  }
  return candidate;
}

ModelInputs::Side inputs_of(Side side, const Schema& schema) {
  ModelInputs::Side inputs;
  const std::vector<Field> fields = schema.fields();
  for (std::size_t i = 0; i < fields.size(); ++i) {
    const Column& column = schema.columns[fields[i].column];
    if (column.side != side || !column.is_input) continue;
    const auto candidate = fields[i].is_list() ? candidate_for(fields[i], fields, schema) : std::nullopt;
    if (side == Side::kUser && candidate && schema.columns[fields[*candidate].column].side == Side::kItem) {
      // The slots of a list without a cap follow the data, and the graph must not.
      constexpr std::size_t kPlaces = 64;
      inputs.sequences.emplace_back(i, column.is_capped ? column.slots : kPlaces);
    } else {
      inputs.fields.push_back(i);
    }
  }
  inputs.dense = schema.dense_places(side);
  return inputs;
}

}  // namespace

std::vector<std::string> models_that_take(std::string_view flag) {
  const Option* option = find_option(flag);
  if (option != nullptr && !option->model_names.empty()) return option->model_names;
  if (option == nullptr || option->model_part.empty()) return models_of_catalog();
  std::vector<std::string> models = models_with_part(option->model_part);
  std::erase_if(models,
                [&](const std::string& model) { return std::ranges::count(catalog_entry(model).lacks, flag) > 0; });
  return models;
}

void require_model_takes(const std::string& model, std::string_view flag) {
  require_among(model, models_that_take(flag), flag);
}

void require_model_takes(const TrainOptions& options) {
  for (const Option& option : option_table()) {
    const bool suits_all = option.model_names.empty() && option.model_part.empty();
    if (!suits_all && !option.has_default_in(options)) require_model_takes(options.model.name, option.flag);
  }
}

void require_part_to_freeze(const std::string& model, const std::string& part) {
  require_among(model, models_with_part(part), "--freeze " + part);
}

void check(const ModelOptions& options) {
  TrainOptions whole;
  whole.model = options;
  require_model_takes(whole);
  check_values(whole);
}

std::string describe(const ModelOptions& options) {
  std::vector<std::string> parts;
  if (has_part(options.name, "embedding")) parts.push_back(fmt::format("embeddings of {}", options.dim));
  std::vector<std::string> widths;
  widths.reserve(options.column_dims.size());
  for (const auto& [column, width] : options.column_dims) widths.push_back(fmt::format("{}={}", column, width));
  if (!widths.empty()) parts.back() += fmt::format(" ({})", listed(widths));
  const bool retrieves = options.name == kRetrievalModel;
  const std::vector<int>& layers = retrieves ? options.tower : options.hidden;
  if (has_part(options.name, "deep") && !layers.empty())
    parts.push_back(fmt::format("layers of {}", fmt::join(layers, ", ")));
  if (retrieves) parts.push_back(fmt::format("{} negatives, temperature {}", options.negatives, options.temperature));
  if (options.knots > 0) parts.push_back(fmt::format("knots at {} quantiles", options.knots));
  if (options.task == "regression") parts.push_back(options.task);
  return fmt::format("{}{}{}", options.name, parts.empty() ? "" : ": ", fmt::join(parts, ", "));
}

DenseInputs dense_inputs(const ModelOptions& options, const Schema& schema) {
  DenseInputs inputs{schema.names(Role::kDense), TargetStatistics::input_names(options.statistics, schema)};
  if (options.knots > 0) {
    for (const Scalar& scalar : schema.scalars()) inputs.positions.push_back(scalar.name);
  }
  return inputs;
}

ModelInputs model_inputs(const ModelOptions& options, const Schema& schema) {
  const auto [columns, statistics, positions] = dense_inputs(options, schema);
  ModelInputs inputs{.graph = {.dense = columns.size() + statistics.size() + positions.size(),
                               .tables = table_widths(options, schema)},
                     .positions = positions.size()};
  const std::vector<std::size_t>& tables = inputs.graph.tables;
  const std::vector<std::size_t> widths = field_widths(options, schema);
  const std::vector<Field> fields = schema.fields();
  for (std::size_t i = 0; i < fields.size(); ++i) {
    inputs.graph.fields.push_back(
        {static_cast<std::size_t>(std::ranges::find(tables, widths[i]) - tables.begin()), fields[i].is_list()});
    if (const auto candidate = fields[i].is_list() ? candidate_for(fields[i], fields, schema) : std::nullopt)
      inputs.histories.push_back({i, *candidate});
  }
  if (schema.is_for_retrieval()) inputs.sides = {inputs_of(Side::kUser, schema), inputs_of(Side::kItem, schema)};
  if (!schema.labels.empty()) inputs.labels.clear();
  for (const Label& label : schema.labels) inputs.labels.push_back({label.outputs(), has_logit(label.task)});
  return inputs;
}

std::shared_ptr<const Network> make_network(const ModelOptions& options, const Schema& schema) {
  check(options);
  if (schema.count(Role::kMulti) == 0 && options.pooling != ModelOptions().pooling) {
    throw InputError(
        format_message("{--pooling} applies to multi-valued columns, but the data has none. Name one with {--multi}."));
  }
  return std::make_shared<Network>(build_graph(options, model_inputs(options, schema)));
}

}  // namespace shoal
