#include "options/settings.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/checks.h"
#include "base/hash.h"
#include "base/messages.h"
#include "base/text.h"
#include "base/url.h"
#include "options/table.h"

namespace shoal {
namespace {

bool is_stored(const Option& option, const TrainOptions& options) {
  if (option.storage == Option::Storage::kNever || !option.is_in_effect(options)) return false;
  return option.storage == Option::Storage::kAlways || !option.has_default_in(options);
}

bool is_only_of_builtin_models(const Option& option) { return option.is_engine_only || option.is_of_model(); }

bool is_inheritable_setting(const Option& option) {
  return option.warm_start != Option::WarmStartRule::kIgnored && !option.is_of_model();
}

/// A manifest names a model's options as their members.
std::string key_in_manifest(const Option& option) { return option.path.substr(option.path.find('.') + 1); }

/// Returns what decides which state an optimizer keeps beside the weights. Its other settings may change in a run.
std::string rule_of(const Json& optimizer) {
  return optimizer.at("name").get<std::string>() + (optimizer.contains("momentum") ? " with momentum" : "");
}

void check_choices(const Option& option, const std::string& text) {
  const std::vector<std::string> items = split_list(text);
  for (const std::string& item : option.takes_several&& items.size() > 1 ? items : std::vector{text})
    require_choice(option.flag, item, option.choices);
}

}  // namespace

void check_values(const TrainOptions& options) {
  for (const Option& option : option_table()) {
    if ((option.choices.empty() && option.constraints.empty()) || option.has_default_in(options)) continue;
    const Json value = option.value_in(options);
    // A warm start fills in an empty name or task from its model.
    if (value.is_null() || (value == Json("") && option.is_of_model() && !options.warm_start.empty())) continue;
    if (!option.choices.empty()) check_choices(option, value.get<std::string>());
    for (const Option::Constraint& constraint : option.constraints) constraint.check(option, value);
  }
}

Json stored_settings(const TrainOptions& options, bool is_builtin) {
  Json settings = Json::object();
  for (const Option& option : option_table()) {
    if (!is_stored(option, options) || option.is_of_model() || (option.is_engine_only && !is_builtin)) continue;
    Json& value = settings[option.key] = option.value_in(options);
    if (option.syntax != Option::Syntax::kPaths) continue;
    for (Json& path : value) path = without_secrets(path.get<std::string>());
  }
  return settings;
}

bool was_given(const TrainOptions& options, std::string_view flag) {
  return std::ranges::count(options.given, flag) > 0;
}

std::set<std::string> given_or_changed_flags(const TrainOptions& options) {
  std::set<std::string> flags(options.given.begin(), options.given.end());
  for (const Option& option : option_table()) {
    if (!option.has_default_in(options)) flags.insert(option.flag);
  }
  return flags;
}

Json comparable_value(const Option& option, const TrainOptions& options) {
  if (option.flag != "--task") return option.value_in(options);
  const std::vector<std::string> tasks = split_list(options.model.task);
  const bool are_alike = !tasks.empty() && std::ranges::count(tasks, tasks[0]) == std::ssize(tasks);
  return are_alike ? tasks[0] : fmt::to_string(fmt::join(tasks, ","));
}

Json settings_fixed_on_resume(const TrainOptions& options, bool is_builtin) {
  Json settings = Json::object();
  for (const Option& option : option_table()) {
    if (option.resume_key.empty() || !is_stored(option, options)) continue;
    // The options of a twin are in the description of its module.
    if (is_only_of_builtin_models(option) && !is_builtin) continue;
    const Json value = comparable_value(option, options);
    if (option.flag == "--task" && value == ModelOptions().task) continue;  // A default is not stored.
    settings[option.resume_key] = value.is_object() && !option.is_of_model() ? Json(rule_of(value)) : value;
  }
  // A checkpoint has the model's name in another part of its identity.
  settings.erase("--model");
  return settings;
}

Json settings_of_all_ranks(const TrainOptions& options, bool is_builtin, bool has_valid_source) {
  Json settings = stored_settings(options, is_builtin);
  for (const Option& option : option_table()) {
    if (option.is_compared_between_ranks || (option.is_of_model() && is_stored(option, options)))
      settings[option.key] = option.value_in(options);
  }
  settings.erase("data");
  settings["valid"] = has_valid_source;
  settings["warm_start"] = !options.warm_start.empty();
  if (!is_builtin) settings["model"] = "a module";
  return settings;
}

std::string data_key(const TrainOptions& options) {
  Json values = Json::array();
  for (const Option& option : option_table()) {
    if (option.changes_rows) values.push_back(option.value_in(options));
  }
  const bool holds_out = options.valid_fraction != 0 && options.valid.empty();
  values.push_back(holds_out || options.keep_negatives < 1 ? options.loop.seed : 0);
  // A run that ranks holds out whole groups, unless it was told how to split.
  if (was_given(options, "--split")) values.push_back("--split");
  // Asynchronous workers have their rows dealt in whole batches.
  if (options.strategy.dense == Strategy::kPsAsync)
    values.push_back({options.loop.batch_size, options.strategy.sparse == Strategy::kPsAsync});
  // Unlike JSON's text, MessagePack takes paths that are not UTF-8.
  std::string bytes;
  Json::to_msgpack(values, bytes);
  return in_hex(hash_bytes(bytes));
}

void refuse_engine_options(const TrainOptions& options, std::string_view model) {
  for (const Option& option : option_table()) {
    // The options that are always stored have values in every run, which a module ignores.
    if (!option.is_engine_only || option.storage == Option::Storage::kAlways || !is_stored(option, options)) continue;
    throw InputError(format_message("{} applies only where the engine trains a built-in model, and not to {}.",
                                    Message::option(option.flag), model));
  }
}

Json to_json(const ModelOptions& options) {
  TrainOptions whole;
  whole.model = options;
  Json json;
  for (const Option::Storage storage : {Option::Storage::kAlways, Option::Storage::kIfChanged}) {
    for (const Option& option : option_table()) {
      if (option.is_of_model() && option.storage == storage && is_stored(option, whole))
        json[key_in_manifest(option)] = option.value_in(whole);
    }
  }
  return json;
}

ModelOptions model_from_json(const Json& json) {
  TrainOptions whole;
  for (const Option& option : option_table()) {
    if (!option.is_of_model()) continue;
    const std::string key = key_in_manifest(option);
    if (option.storage == Option::Storage::kAlways || json.contains(key)) option.set_in(whole, json.at(key));
  }
  return whole.model;
}

Json inheritable_settings(const TrainOptions& options) {
  Json settings = Json::object();
  for (const Option& option : option_table()) {
    if (is_inheritable_setting(option) && option.is_in_effect(options) && !option.has_default_in(options))
      settings[option.key] = option.value_in(options);
  }
  // A model's table records its own precision, and a cap is never stored without its rule of eviction.
  settings.erase("table_precision");
  if (options.tables.cap) settings["evict"] = options.tables.evict;
  return settings;
}

TrainOptions with_inheritable_settings(const Json& settings) {
  TrainOptions options;
  for (const Option& option : option_table()) {
    if (is_inheritable_setting(option) && settings.contains(option.key)) option.set_in(options, settings[option.key]);
  }
  return options;
}

}  // namespace shoal
