#include "api/origin.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <set>

#include "base/report.h"
#include "base/text.h"
#include "data/names.h"
#include "files/file_source.h"
#include "model/catalog.h"
#include "model/model_folder.h"
#include "model/vectors.h"
#include "state/shelf.h"
#include "train/identity.h"
#include "train/report_json.h"
#include "train/run_folder.h"

namespace shoal {
namespace {

/// A warm start has the model's columns and steps. The options may repeat those, but not ask for others.
void require_same_columns(const Schema& schema, const ColumnOptions& given, const std::string& folder) {
  const auto refuse = [&](std::string_view flag, const std::vector<std::string>& columns) {
    throw InputError(fmt::format("{}: the model was not trained with --{} {}, and a warm start cannot change that.",
                                 shown(folder), flag, listed(columns)));
  };
  const NameIndex names(schema.names());
  for (const auto& [flag, columns, role] :
       {std::tuple("dense", &given.dense, Role::kDense), std::tuple("time", &given.time, Role::kTime),
        std::tuple("sparse", &given.sparse, Role::kSparse), std::tuple("ignore", &given.ignore, Role::kIgnored)}) {
    for (const std::string& name : *columns) {
      const Role stored = names.find(name) ? schema.columns[*names.find(name)].role : role;
      if (stored != role && (stored != Role::kMulti || role != Role::kSparse)) refuse(flag, {name});
    }
  }
  for (const std::vector<std::string>& shared : given.share) {
    std::set<std::string> tables;
    for (const Field& field : schema.fields()) {
      if (NameIndex(shared).find(field.name)) tables.insert(field.table);
    }
    if (tables.size() > 1) refuse("share", shared);
  }
  for (const StepOptions& step : given.preprocess) {
    const auto is_the_same = [&](const StepOptions& stored) {
      return stored.name == step.name && std::ranges::all_of(step.columns, [&](const std::string& name) {
               return !names.find(name) || NameIndex(stored.columns).find(name);
             });
    };
    if (std::ranges::none_of(schema.steps, is_the_same)) refuse(step.name, step.columns);
  }
}

bool is_same(const fs::path& a, const fs::path& b) {
  std::error_code ignored;
  return fs::weakly_canonical(fs::absolute(a, ignored) / "", ignored) / "" ==
         fs::weakly_canonical(fs::absolute(b, ignored) / "", ignored) / "";
}

bool names_own_checkpoint(const TrainOptions& options) {
  return is_same(Shelf(options.out).folder(), fs::path(options.resume_from) / "..");
}

bool has_weights_of(const SavedTensor& weights, const SavedTensor& whole) {
  return weights.values.size() <= whole.values.size() &&
         std::equal(weights.values.begin(), weights.values.end(), whole.values.begin());
}

}  // namespace

void check_origin(const TrainOptions& options) {
  for (const std::string& place : {options.out, options.resume_from, options.warm_start}) {
    if (is_url(place)) throw InputError(fmt::format("{}: only the command and Python take a URL.", shown(place)));
  }
  if (options.out.empty() && options.resume) throw InputError("--resume needs --out, the folder of the run.");
  if (options.out.empty() && options.checkpoints.every)
    throw InputError("--checkpoint-every needs --out, to write them to.");
  if (options.resume && options.overwrite) throw InputError("--resume and --overwrite cannot be used together.");
  if (options.resume && !options.resume_from.empty() && names_own_checkpoint(options))
    throw InputError(
        "--resume takes the latest checkpoint. To go back to the one that --resume-from names, leave it out.");
  if (!options.out.empty() && !options.warm_start.empty() &&
      (is_same(options.out, options.warm_start) || is_same(fs::path(options.out) / "model", options.warm_start))) {
    throw InputError("--warm-start names the model that this run would replace. Choose another --out.");
  }
}

bool resumes_in_place(const TrainOptions& options) {
  if (options.out.empty() || options.resume_from.empty()) return options.resume;
  return options.resume || is_same(options.out, options.resume_from) || names_own_checkpoint(options);
}

std::optional<Checkpoint> find_checkpoint(const TrainOptions& options, const Context& context) {
  const fs::path named = options.resume_from;
  if (options.resume || (resumes_in_place(options) && is_same(options.out, named))) {
    if (std::optional<Checkpoint> own = Shelf(options.out).latest(context)) return own;
    if (RunFolder::holds_result(options.out)) {
      throw InputError(
          fmt::format("{}: holds a run without checkpoints, so it cannot be resumed. Train on from its model with "
                      "--warm-start and another --out, or replace it with --overwrite.",
                      shown(options.out)));
    }
    if (named.empty() || is_same(options.out, named)) return std::nullopt;
  }
  if (named.empty()) return std::nullopt;
  if (Checkpoint::is_in(named)) return Checkpoint::open(named, context);
  if (std::optional<Checkpoint> latest = Shelf(named).latest(context)) return latest;
  throw NotFoundError(fmt::format("{}: is neither a checkpoint nor a run folder that has one.", shown(named)));
}

void throw_needs_python(const std::string& model) {
  throw InputError(fmt::format(
      "{}: was trained with a BatchMapper, whose code is not stored. Use it from Python, with the same preprocessor.",
      shown(model)));
}

std::shared_ptr<const FrozenModel> open_warm_start(TrainOptions& options) {
  auto model = std::make_shared<const FrozenModel>(load_model(RunFolder::find_model(options.warm_start)));
  require_same_columns(model->schema, options.columns, options.warm_start);
  const bool deepens = options.model.name == "fnn" && model->options.name == "fm";
  const Json usual = to_json(ModelOptions(), true);
  const Json stored = to_json(model->options, true);
  Json given = to_json(options.model, true);
  for (const auto& [key, value] : stored.items()) {
    if (deepens && key != "dim" && key != "task" && key != "pooling") continue;
    if (given[key] == (key == "name" || key == "task" ? Json("") : usual[key])) given[key] = value;
    if (given[key] == value || key == "dropout" || key.starts_with("l2_")) continue;
    const auto text = [](const Json& each) {
      return each.is_string()  ? each.get<std::string>()
             : each.is_array() ? fmt::format("{}", each.get<std::vector<int>>())
                               : each.dump();
    };
    throw InputError(fmt::format("{}: the model has {} {}, and a warm start cannot change that to {}.",
                                 shown(options.warm_start), flag_of(key), text(value), printable(text(given[key]))));
  }
  options.model = model_from_json(given);
  options.tables.keep_ids |= static_cast<bool>(model->ids);
  if (!deepens) return model;

  auto deeper = std::make_shared<FrozenModel>(*model);
  deeper->options = options.model;
  deeper->network = make_network(options.model, model->schema);
  deeper->weights = deeper->network->layout().initial_weights(options.loop.seed);
  deeper->weights[deeper->network->output_bias()] = model->weights[model->network->output_bias()];
  return deeper;
}

void load_vectors(std::vector<VectorOptions>& all, const Context& context) {
  for (VectorOptions& vectors : all) {
    if (vectors.path.empty()) continue;
    vectors.ids.clear();
    vectors.values.clear();
    read_vectors(FileSource({vectors.path}, {}, context.cancelled), vectors, context);
    vectors.path.clear();
  }
}

Snapshot warm_snapshot(const std::shared_ptr<const FrozenModel>& model, const TrainOptions& options, bool suits_rates,
                       const Context& context) {
  Snapshot weights = Snapshot::of(model);
  const fs::path folder = Shelf(options.warm_start).path_of(RunFolder::step_of_model(options.warm_start).value_or(0));
  try {
    if (Checkpoint::is_in(folder)) {
      const Checkpoint checkpoint = Checkpoint::open(folder, context);
      Snapshot whole = checkpoint.snapshot();
      if (Identity(checkpoint).has_rules_of(options, suits_rates) &&
          std::ranges::equal(weights.layers, whole.layers, has_weights_of)) {
        whole.steps = 0;
        inform(context, fmt::format("warm     from {}, with its optimizers' state", shown(options.warm_start)));
        return whole;
      }
    }
  } catch (const DamagedCheckpoint& error) {
    warn(context, error.what());
  }
  inform(context, fmt::format("warm     from {}; the optimizers start anew", shown(options.warm_start)));
  return weights;
}

}  // namespace shoal
