#include "train/fingerprint.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <unordered_map>

#include "base/hash.h"
#include "base/json.h"
#include "base/messages.h"
#include "base/report.h"
#include "base/safetensors.h"
#include "base/text.h"
#include "options/settings.h"
#include "prepare/target_statistics.h"
#include "train/report_json.h"

namespace shoal {
namespace {

constexpr std::string_view kChanged = "{} is {}, but was {}";

std::string text_of(const Json& value) {
  if (value.is_null()) return "absent";
  return printable(unquoted(value));
}

/// Lists the differences between two objects, whose keys can begin a sentence. `form` gets a key, its present value and
/// the earlier one.
std::vector<Message> differences(const Json& before, const Json& present, std::string_view form = kChanged) {
  std::vector<Message> found;
  if (before == present) return found;
  const auto compare = [&](const std::string& key, const Json& old, const Json& now) {
    if (old != now)
      found.push_back(
          fill_pattern(form, std::array<Message, 3>{setting_name(printable(key)), text_of(now), text_of(old)}));
  };
  // An ordered object finds a key by going through all, and these may have one for each column.
  std::unordered_map<std::string, Json> unmatched;
  for (const auto& [key, old] : before.items()) unmatched.emplace(key, old);
  for (const auto& [key, now] : present.items()) {
    const auto old = unmatched.extract(key);
    compare(key, old.empty() ? Json() : old.mapped(), now);
  }
  for (const auto& [key, old] : before.items()) {
    if (unmatched.contains(key)) compare(key, old, Json());
  }
  return found;
}

Message joined(std::vector<Message> differences) {
  constexpr std::size_t kMostShown = 3;
  if (differences.size() > kMostShown + 1) {
    differences[kMostShown] = fmt::format("and {} more", differences.size() - kMostShown);
    differences.resize(kMostShown + 1);
  }
  return join_messages(differences, "; ");
}

/// Builds a JSON object, and sets each key in constant time. A key may come twice, because long names are cut short in
/// keys.
class KeySetter {
 public:
  explicit KeySetter(Json& object) : object_(object) {}

  void set(const std::string& key, const std::string& value) {
    const auto [place, is_new] = places_.emplace(key, std::ssize(object_));
    if (is_new) add_key(object_, key);
    (object_.get_ref<Json::object_t&>().begin() + place->second)->second = value;
  }

 private:
  Json& object_;
  std::unordered_map<std::string, std::ptrdiff_t> places_;
};

}  // namespace

RunFingerprint::RunFingerprint(const Checkpoint& checkpoint)
    : json_(checkpoint.entry("run")), source_(shown(checkpoint.folder())) {}

void RunFingerprint::require(const char* part, const Json& present) {
  // Text that is not UTF-8 must compare as it is stored.
  const Json stored = parse_json<Json>(to_text(present));
  if (!json_.contains(part)) json_[part] = stored;
  const std::vector<Message> found = differences(
      json_[part], stored,
      std::string_view(part) == "values" ? "{} has other values in the training or validation rows" : kChanged);
  if (found.empty()) return;
  if (source_.empty()) throw InputError(format_message("the data changed during the run: {}.", joined(found)));
  throw InputError(format_message(
      "{}: cannot go on from this checkpoint: {}. Undo the change, or train on from a finished model with "
      "{--warm-start} and another {--out}.",
      source_, joined(found)));
}

void RunFingerprint::require_settings(const TrainOptions& options, bool is_builtin, const Context& context) {
  require("kind", {{"the model", is_builtin ? options.model.name : "a PyTorch module"}});
  // The group comes first, because the default split follows from it.
  if (options.listwise || options.loop.top) require("ranking", {{"--group", options.group}});
  require("settings", settings_fixed_on_resume(options, is_builtin));

  // The settings that are objects are those of the optimizers.
  const Json settings = stored_settings(options, is_builtin);
  for (const auto& [part, optimizer] : settings.items()) {
    if (!optimizer.is_object()) continue;
    if (json_.contains(part) && json_[part] != optimizer)
      warn(context, format_message("the {} goes on with other settings: {}.", part,
                                   joined(differences(json_[part], optimizer))));
    json_[part] = optimizer;
  }
}

void RunFingerprint::require_columns(const Schema& schema, bool is_scaled) {
  Json roles = {{"the scaling of dense columns", is_scaled}};
  Json order = Json::array();
  KeySetter keys(roles);
  for (const Column& column : schema.columns) {
    if (column.role == Role::kIgnored) continue;
    keys.set(fmt::format("column {}", in_quotes(column.name)), column.role == Role::kMulti && column.is_capped
                                                                   ? fmt::format("multi with {} ids", column.slots)
                                                                   : std::string(role_name(column.role)));
    if (column.side) {
      keys.set(fmt::format("the side of column {}", in_quotes(column.name)),
               fmt::format("{}{}{}", kSideNames.at(static_cast<std::size_t>(*column.side)), column.is_id ? "'s id" : "",
                           column.is_input ? "" : ", ignored"));
    }
    if (!column.table.empty()) keys.set(fmt::format("the table of column {}", in_quotes(column.name)), column.table);
  }
  if (schema.labels.size() > 1) roles["--label"] = schema.label_names();
  for (const Label& label : schema.labels) {
    const bool is_plain = is_one_plain_label(schema.labels);
    if (!is_plain) roles["the task of " + in_quotes(label.name)] = task_name(label.task);
    if (!label.classes.empty())
      roles[is_plain ? "--classes" : "the list of classes of " + in_quotes(label.name)] = label.classes;
  }
  for (const StepOptions& step : schema.steps)
    roles["the preprocessing"].push_back({step.name, step.columns, step.argument});
  order.push_back(schema.names(Role::kDense));
  order.push_back(schema.field_names());
  require("columns", roles);
  require("order", {{"the order of the columns", order}});
}

void RunFingerprint::require_rows(const TrainingData& data) {
  require("rows",
          {{"the number of training rows", data.train_rows}, {"the number of validation rows", data.valid_rows}});
  Json values = Json::object();
  KeySetter keys(values);
  for (const Column& column : data.schema.columns) {
    if (column.role != Role::kIgnored && column.origin != Column::Origin::kStep)
      keys.set(fmt::format("column {}", in_quotes(column.name)), in_hex(data.digest.at(column.name)));
  }
  require("values", values);
  if (data.groups)
    require("groups",
            {{"the checksum of the groups", in_hex(hash_bytes(bytes_of<std::uint32_t>(data.groups->sizes)))}});
  // A checkpoint does not hold the totals that a warm start began with.
  if (const TargetStatistics* statistics = data.preprocessor.statistics.get()) {
    require("statistics", {{"the checksum of the statistics that the warm start gives",
                            statistics->inherited ? Json(in_hex(*statistics->inherited)) : Json()}});
  }
  const Scaler& scaler = data.preprocessor.scaler;
  json_["scaler"] = {{"enabled", scaler.enabled}, {"means", scaler.means}, {"factors", scaler.factors}};
  if (!scaler.linear.empty()) json_["scaler"]["linear"] = scaler.linear;
  if (!data.preprocessor.knots.values.empty()) json_["knots"] = data.preprocessor.knots.values;
  for (const Column& column : data.schema.columns) {
    if (column.role == Role::kTime && std::ranges::count(column.is_unused, true) > 0)
      json_["unused_time_parts"][column.name] = column.is_unused;
  }
}

GuessLevel RunFingerprint::resolve_guesses(GuessLevel wanted) {
  if (!json_.contains("columns") && wanted == GuessLevel::kFull) json_["guesses"] = "full";
  return json_.contains("guesses") ? GuessLevel::kFull : GuessLevel::kPlain;
}

int RunFingerprint::resolve_revision() {
  if (!json_.contains("columns")) json_["revision"] = kRevision;
  return json_.value("revision", kFirstRevision);
}

bool RunFingerprint::resolve_rates(bool wanted) {
  if (!json_.contains("columns") && wanted) json_["rates"] = "by fields";
  return json_.contains("rates");
}

std::optional<AutoChoice> RunFingerprint::auto_choice() const {
  return json_.contains("auto") ? std::optional(auto_choice_from_json(json_["auto"])) : std::nullopt;
}

void RunFingerprint::record_auto_choice(const AutoChoice& choice, bool scales_rates) {
  json_["auto"] = shoal::to_json(choice);
  if (!scales_rates) json_.erase("rates");
}

void RunFingerprint::require_module(const Json& description) {
  // The descriptions of the two ways of training have no key in common, so their differences would not tell.
  constexpr const char* kGraphKey = "the checksum of the module's graph";
  if (const auto earlier = json_.find("module");
      earlier != json_.end() && earlier->contains(kGraphKey) != description.contains(kGraphKey)) {
    throw InputError(fmt::format("the checkpoint's module was trained {}. To go on from it, pass compile={}.",
                                 description.contains(kGraphKey) ? "in PyTorch" : "in the engine",
                                 description.contains(kGraphKey) ? "False" : "True"));
  }
  require("module", description);
}

void RunFingerprint::require_same_module(const std::string& description, const Hosts& hosts) {
  const std::string first = hosts.broadcast(description);
  if (first == description) return;
  const std::vector<Message> found =
      differences(Json::parse(first), Json::parse(description), "{} is {}, but {} on rank 0");
  if (!found.empty())
    throw InputError(format_message("{}. Start all ranks with the same module and settings.", joined(found)));
}

bool RunFingerprint::has_rules_of(const TrainOptions& options, bool scales_rates) const {
  if (json_.contains("rates") != scales_rates) return false;
  const Json& settings = json_.at("settings");
  const Json rules = settings_fixed_on_resume(options, true);
  const auto is_the_same = [&](const char* flag) { return settings.value(flag, Json()) == rules.value(flag, Json()); };
  const auto is_unused = [&](const char* flag) { return !settings.contains(flag) && !rules.contains(flag); };
  // The rows of a table with a policy tell when they were used, which a new run counts anew.
  return std::ranges::all_of(std::array{"--optimizer", "--sparse-optimizer", "--wide-optimizer"}, is_the_same) &&
         std::ranges::all_of(std::array{"--admit-after", "--table-cap", "--vectors", "--freeze"}, is_unused);
}

void RunFingerprint::restore_time_parts(Schema& schema) const {
  if (!json_.contains("rows")) return;
  const Json stored = json_.value("unused_time_parts", Json::object());
  for (Column& column : schema.columns) column.is_unused = stored.value(column.name, Column().is_unused);
}

std::optional<Scaler> RunFingerprint::scaler() const {
  if (!json_.contains("scaler")) return std::nullopt;
  const Json& scaler = json_["scaler"];
  return Scaler{scaler.at("means"), scaler.at("factors"), scaler.at("enabled"),
                scaler.value("linear", std::vector<std::size_t>())};
}

std::optional<Knots::Values> RunFingerprint::knots() const {
  return json_.contains("knots") ? std::optional(json_["knots"].get<Knots::Values>()) : std::nullopt;
}

}  // namespace shoal
