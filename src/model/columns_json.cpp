#include "model/columns_json.h"

#include <algorithm>

#include "base/checks.h"

namespace shoal {
namespace {

const std::vector<std::string>& origin_names() {
  static const std::vector<std::string> names = {"file", "folder", "step", "join", "history"};
  return names;
}

std::vector<Label> labels_from_json(const Json& json, const Schema& schema) {
  const auto classes_in = [](const Json& entry) { return entry.value("classes", std::vector<std::string>()); };
  std::vector<Label> labels;
  for (const Json& entry : json.value("labels", Json::array()))
    labels.push_back(
        {entry.at("name"), task_named(entry.at("task").get<std::string>()), classes_in(entry), entry.at("weight")});
  if (labels.empty() && schema.count(Role::kLabel) > 0)
    labels.push_back({schema.names(Role::kLabel)[0], Task::kBinary, classes_in(json)});
  return labels;
}

Json schema_to_json(const Schema& schema, const std::vector<PreprocessStep>& steps, std::vector<TensorView>& tensors) {
  Json json = {{"revision", schema.revision}, {"named", schema.named}, {"na", schema.na}, {"columns", Json::array()}};
  for (const Column& column : schema.columns) {
    Json& entry = json["columns"].emplace_back(Json{{"name", column.name}, {"role", role_name(column.role)}});
    if (column.origin != Column::Origin::kFile)
      entry["origin"] = origin_names()[static_cast<std::size_t>(column.origin)];
    if (!column.table.empty()) entry["table"] = column.table;
    if (column.spelling != Spelling::kAsWritten)
      entry["spelling"] = spelling_names()[static_cast<std::size_t>(column.spelling)];
    if (!column.time_format.empty()) entry["time_format"] = column.time_format;
    if (column.role == Role::kMulti)
      entry.update({{"slots", column.slots}, {"delimiter", std::string(1, column.delimiter)}});
    if (column.role == Role::kMulti && !column.is_capped) entry["capped"] = false;
    if (column.side) entry["side"] = kSideNames.at(static_cast<std::size_t>(*column.side));
    if (column.is_id) entry.update({{"id", true}, {"input", column.is_input}});
  }
  labels_to_json(schema.labels, json);
  for (const auto& [name, item, user, time, condition, has_dates] : schema.histories)
    json["histories"].push_back(
        {{"name", name}, {"item", item}, {"user", user}, {"time", time}, {"if", condition}, {"dates", has_dates}});
  for (std::size_t i = 0; i < steps.size(); ++i) {
    const StepOptions& options = schema.steps[i];
    Json fitted = Json::array();
    for (const auto& [numbers, ids] : steps[i].state()) {
      Json& entry = fitted.emplace_back(Json{{"numbers", numbers}});
      if (ids.size() == 0) continue;
      entry.update({{"ids", ids.size()}, {"tensor", std::to_string(tensors.size())}});
      tensors.emplace_back(entry["tensor"], Shape{ids.size()}, ids.keys());
    }
    json["steps"].push_back(
        {{"name", options.name}, {"columns", options.columns}, {"argument", options.argument}, {"fitted", fitted}});
  }
  return json;
}

Column column_from_json(const Json& entry) {
  const std::optional<Role> role = role_from_name(entry.at("role").get<std::string>());
  if (!role) throw InputError("a column has an unknown role.");
  const std::size_t origin = require_choice("a column's origin", entry.value("origin", "file"), origin_names());
  const std::size_t spelling =
      require_choice("a column's spelling", entry.value("spelling", spelling_names()[0]), spelling_names());
  const std::string delimiter = entry.value("delimiter", "|");
  Column column{entry.at("name"),
                *role,
                static_cast<Column::Origin>(origin),
                entry.value<std::size_t>("slots", 1),
                delimiter[0],
                false,
                entry.value("table", ""),
                entry.value("time_format", ""),
                static_cast<Spelling>(spelling),
                false,
                entry.value("capped", true)};
  for (const std::string& part : entry.value("unused", std::vector<std::string>()))
    column.is_unused.at(require_choice("a part of a time", part, {kTimeParts.begin(), kTimeParts.end()})) = true;
  if (entry.contains("side")) {
    column.side = kSides.at(
        require_choice("a column's side", entry.at("side").get<std::string>(), {kSideNames.begin(), kSideNames.end()}));
  }
  column.is_id = entry.value("id", false);
  column.is_input = entry.value("input", true);
  return column;
}

Json mapper_to_json(const PreprocessStage& stage) {
  Json json = {{"mapper", stage.mapper}};
  for (const Column& column : stage.schema.columns)
    json["columns"].push_back({{"name", column.name}, {"role", role_name(column.role)}});
  return json;
}

PreprocessStage stage_from_json(const Json& json, const SafetensorsFile* ids) {
  PreprocessStage stage{.mapper = json.value("mapper", "")};
  if (!stage.mapper.empty()) {
    for (const Json& entry : json.value("columns", Json::array()))
      stage.schema.columns.push_back(column_from_json(entry));
    return stage;
  }
  Schema& schema = stage.schema = {
      .na = json.at("na"), .named = json.at("named"), .revision = json.value("revision", kFirstRevision)};
  for (const Json& entry : json.at("columns")) schema.columns.push_back(column_from_json(entry));
  const Json steps = json.value("steps", Json::array());
  for (const Json& step : steps) schema.steps.push_back({step.at("name"), step.at("columns"), step.at("argument")});
  schema.labels = labels_from_json(json, schema);
  for (const Json& each : json.value("histories", Json::array()))
    schema.histories.push_back({each.at("name"), each.at("item"), each.at("user"), each.at("time"), each.at("if"),
                                each.value("dates", false)});
  schema.check();
  stage.steps = PreprocessStep::all_of(schema);
  for (std::size_t i = 0; i < stage.steps.size(); ++i) {
    std::vector<PreprocessStep::State> state;
    for (const Json& entry : steps.at(i).at("fitted")) {
      state.push_back({entry.at("numbers"), {}});
      if (!entry.contains("ids")) continue;
      if (ids == nullptr) throw InputError("it names no file for the ids of its vocabularies.");
      state.back().ids = KeyIndex(ids->integers(entry.at("tensor"), {entry.at("ids").get<std::size_t>()}));
    }
    stage.steps[i].set_state(std::move(state));
  }
  return stage;
}

}  // namespace

void labels_to_json(const std::vector<Label>& labels, Json& json) {
  for (const Label& label : labels) {
    Json& entry = is_one_plain_label(labels)
                      ? json
                      : json["labels"].emplace_back(
                            Json{{"name", label.name}, {"task", task_name(label.task)}, {"weight", label.weight}});
    if (!label.classes.empty()) entry["classes"] = label.classes;
  }
}

Json columns_to_json(const Schema& schema, const Preprocessor& preprocessor, std::vector<TensorView>& tensors) {
  const Scaler& scaler = preprocessor.scaler;
  Json json = schema_to_json(schema, preprocessor.steps, tensors);
  json["scaled"] = scaler.enabled;
  const Knots& knots = preprocessor.knots;
  for (std::size_t i = 0, dense = 0, knotted = 0; i < schema.columns.size(); ++i) {
    if (schema.columns[i].role != Role::kDense) continue;
    json["columns"][i].update({{"mean", scaler.means[dense]}, {"factor", scaler.factors[dense]}});
    if (scaler.is_linear(dense)) json["columns"][i]["linear"] = true;
    if (knotted < knots.columns.size() && knots.columns[knotted] == dense)
      json["columns"][i]["knots"] = knots.values[knotted++];
    ++dense;
  }
  for (std::size_t i = 0; i < schema.columns.size(); ++i) {
    for (std::size_t part = 0; schema.columns[i].role == Role::kTime && part < kTimeParts.size(); ++part) {
      if (schema.columns[i].is_unused[part]) json["columns"][i]["unused"].push_back(kTimeParts[part]);
    }
  }
  for (const PreprocessStage& stage : preprocessor.stages)
    json["stages"].push_back(stage.mapper.empty() ? schema_to_json(stage.schema, stage.steps, tensors)
                                                  : mapper_to_json(stage));
  return json;
}

std::pair<Schema, Preprocessor> columns_from_json(const Json& json, const SafetensorsFile* ids) {
  PreprocessStage own = stage_from_json(json, ids);
  Preprocessor preprocessor{.steps = std::move(own.steps),
                            .scaler = {.enabled = json.at("scaled")},
                            .unused_time_parts = own.schema.unused_time_parts()};
  Knots::Values knots;
  for (std::size_t i = 0; i < own.schema.columns.size(); ++i) {
    if (own.schema.columns[i].role != Role::kDense) continue;
    if (json.at("columns").at(i).value("linear", false))
      preprocessor.scaler.linear.push_back(preprocessor.scaler.means.size());
    preprocessor.scaler.means.push_back(json.at("columns").at(i).at("mean"));
    preprocessor.scaler.factors.push_back(json.at("columns").at(i).at("factor"));
    if (json.at("columns").at(i).contains("knots")) knots.push_back(json.at("columns").at(i).at("knots"));
  }
  if (!knots.empty()) preprocessor.knots = Knots::of(own.schema, std::move(knots));
  for (const Json& stage : json.value("stages", Json::array()))
    preprocessor.stages.push_back(stage_from_json(stage, ids));
  if (own.schema.labels.empty() != own.schema.is_for_retrieval() ||
      own.schema.count(Role::kDense) + own.schema.fields().size() == 0)
    throw InputError("it lacks a label or features.");
  return {std::move(own.schema), std::move(preprocessor)};
}

}  // namespace shoal
