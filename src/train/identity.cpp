#include "train/identity.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "base/report.h"
#include "base/text.h"
#include "train/report_json.h"

namespace shoal {
namespace {

constexpr std::string_view kChanged = "{} is {}, but was {}";

std::string text_of(const Json& value) {
  if (value.is_null()) return "absent";
  return printable(value.is_string() ? value.get<std::string>()
                                     : value.dump(-1, ' ', false, Json::error_handler_t::replace));
}

/// Both are objects, whose keys can begin a sentence. `form` gets a key, its present value and the one before.
std::vector<std::string> differences(const Json& before, const Json& present, std::string_view form = kChanged) {
  Json both = present;
  both.update(before);
  std::vector<std::string> found;
  for (const auto& [key, value] : both.items()) {
    const auto [old, now] = std::pair(before.value(key, Json()), present.value(key, Json()));
    if (old != now) found.push_back(fmt::format(fmt::runtime(form), printable(key), text_of(now), text_of(old)));
  }
  return found;
}

std::string joined(std::vector<std::string> differences) {
  constexpr std::size_t kMostShown = 3;
  if (differences.size() > kMostShown + 1) {
    differences[kMostShown] = fmt::format("and {} more", differences.size() - kMostShown);
    differences.resize(kMostShown + 1);
  }
  return fmt::format("{}", fmt::join(differences, "; "));
}

}  // namespace

Identity::Identity(const Checkpoint& checkpoint)
    : json_(checkpoint.entry("run")), source_(shown(checkpoint.folder())) {}

void Identity::require(const char* part, const Json& present) {
  // Text that is not UTF-8 must compare as it is stored.
  const Json stored = Json::parse(to_text(present));
  if (!json_.contains(part)) json_[part] = stored;
  const std::vector<std::string> found = differences(
      json_[part], stored,
      std::string_view(part) == "values" ? "{} has other values in the training or validation rows" : kChanged);
  if (found.empty()) return;
  if (source_.empty()) throw InputError(fmt::format("the data changed during the run: {}.", joined(found)));
  throw InputError(
      fmt::format("{}: cannot go on from this checkpoint: {}. Undo the change, or train on from a finished model with "
                  "--warm-start and another --out.",
                  source_, joined(found)));
}

void Identity::require_settings(const TrainOptions& options, bool is_builtin, const Context& context) {
  const LoopOptions& loop = options.loop;
  const ModelOptions& model = options.model;
  require("kind", {{"the model", is_builtin ? model.name : "a PyTorch module"}});
  Json fixed = {{"--batch-size", loop.batch_size},
                {"--seed", loop.seed},
                {"shuffling", loop.shuffle},
                {"--min-count", options.min_count}};
  if (options.split != "random") fixed["--split"] = options.split;
  if (options.keep_negatives != 1) fixed["--keep-negatives"] = options.keep_negatives;
  if (is_builtin) {
    fixed.update({{"--dim", model.dim},
                  {"--hidden", model.hidden},
                  {"--dropout", model.dropout},
                  {"--optimizer", options.optimizer.name},
                  {"--sparse-optimizer", options.sparse_optimizer.name}});
  }
  require("settings", fixed);
  if (!is_builtin) return;

  const Json settings = settings_to_json(options, true);
  for (const char* part : {"optimizer", "sparse_optimizer"}) {
    if (json_.contains(part) && json_[part] != settings[part])
      warn(context, fmt::format("the {} goes on with other settings: {}.", part,
                                joined(differences(json_[part], settings[part]))));
    json_[part] = settings[part];
  }
}

void Identity::require_columns(const Schema& schema, bool is_scaled) {
  Json roles = {{"the scaling of dense columns", is_scaled}};
  Json order = Json::array();
  for (const Column& column : schema.columns) {
    if (column.role == Role::kIgnored) continue;
    roles[fmt::format("column {}", in_quotes(column.name))] = column.role == Role::kMulti
                                                                  ? fmt::format("multi with {} ids", column.slots)
                                                                  : std::string(role_name(column.role));
  }
  if (!schema.classes.empty()) roles["--classes"] = schema.classes;
  for (const StepOptions& step : schema.steps)
    roles["the preprocessing"].push_back({step.name, step.columns, step.argument});
  order.push_back(schema.names(Role::kDense));
  order.push_back(schema.field_names());
  require("columns", roles);
  require("order", {{"the order of the columns", order}});
}

void Identity::require_rows(const TrainingData& data) {
  require("rows",
          {{"the number of training rows", data.train_rows}, {"the number of validation rows", data.valid_rows}});
  Json values = Json::object();
  for (const Column& column : data.schema.columns) {
    if (column.role != Role::kIgnored && column.origin != Column::Origin::kStep)
      values[fmt::format("column {}", in_quotes(column.name))] = in_hex(data.digest.at(column.name));
  }
  require("values", values);
  const Scaler& scaler = data.preprocessor.scaler;
  json_["scaler"] = {{"enabled", scaler.enabled}, {"means", scaler.means}, {"factors", scaler.factors}};
}

Guesses Identity::settle_guesses(Guesses wanted) {
  if (!json_.contains("columns") && wanted == Guesses::kFull) json_["guesses"] = "full";
  return json_.contains("guesses") ? Guesses::kFull : Guesses::kPlain;
}

void Identity::require_module(const Json& description) { require("module", description); }

void Identity::require_same_module(const std::string& description, const Hosts& hosts) {
  const std::string first = hosts.broadcast(description);
  if (first == description) return;
  const std::vector<std::string> found =
      differences(Json::parse(first), Json::parse(description), "{} is {}, but {} on rank 0");
  if (!found.empty())
    throw InputError(fmt::format("{}. Start all ranks with the same module and settings.", joined(found)));
}

bool Identity::has_rules_of(const TrainOptions& options) const {
  const Json& settings = json_.at("settings");
  return settings.value("--optimizer", "") == options.optimizer.name &&
         settings.value("--sparse-optimizer", "") == options.sparse_optimizer.name;
}

std::optional<Scaler> Identity::scaler() const {
  if (!json_.contains("scaler")) return std::nullopt;
  const Json& scaler = json_["scaler"];
  return Scaler{scaler.at("means"), scaler.at("factors"), scaler.at("enabled")};
}

}  // namespace shoal
