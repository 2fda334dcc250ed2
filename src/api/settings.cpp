#include "api/settings.h"

#include "api/origin.h"
#include "base/checks.h"
#include "base/hash.h"
#include "base/messages.h"
#include "base/report.h"
#include "cluster/recovery.h"
#include "files/file_source.h"
#include "model/catalog.h"
#include "prepare/training_data.h"
#include "strategy/plan.h"
#include "train/builtin_parts.h"
#include "train/checkpointer.h"
#include "train/loop.h"

namespace shoal {
namespace {

/// Progressive validation takes the place of rows that are held out.
void resolve_progressive(TrainOptions& options, bool has_valid_source) {
  LoopOptions& loop = options.loop;
  require(loop.epochs.value_or(1) == 1, "--epochs",
          format_message("1 with {--progressive}, which scores rows that the model has not seen"),
          loop.epochs.value_or(1));
  if (options.keep_negatives != 1)
    throw InputError(format_message("{--progressive} needs all rows, so it cannot be used with {--keep-negatives}."));
  loop.epochs = 1;
  loop.shuffle = false;
  if (!has_valid_source && options.split == "random") options.valid_fraction = options.valid_fraction.value_or(0);
}

}  // namespace

TrainOptions resolve_options(TrainOptions options, bool has_valid_source) {
  if (options.loop.progressive) resolve_progressive(options, has_valid_source);
  // A warm start may yet decide which model it is.
  if (options.warm_start.empty()) check(options.model), check_parts(options);
  if (is_regression(options.model) && !options.columns.classes.empty())
    throw InputError(format_message("{--classes} does not apply to {--task} regression."));
  check(options.clip);
  // A warm start may yet take a cap from its model.
  if (options.warm_start.empty()) static_cast<void>(TablePolicy(options.tables));
  check(options.loop);
  check(options.strategy);
  check(options.checkpoints);
  check(options.recovery, static_cast<int>(Placement(options.resources, 1).workers));
  check_origin(options);
  check_data_options(options, has_valid_source);
  require(options.timeout > 0, "--timeout", "above 0", options.timeout);
  options.text.pipe_timeout = options.timeout;
  check(options.text);
  constexpr double kUsualJoinSeconds = 60;
  options.join_timeout = options.join_timeout.value_or(std::min(options.timeout, kUsualJoinSeconds));
  require(*options.join_timeout > 0, "--join-timeout", "above 0", *options.join_timeout);
  options.optimizer = Optimizer(options.optimizer, Optimizer::Part::kDense).options();
  options.sparse_optimizer = Optimizer(options.sparse_optimizer, Optimizer::Part::kSparse).options();
  if (OptimizerOptions& wide = options.wide_optimizer; !wide.name.empty() || wide.lr) {
    if (wide.name.empty()) throw InputError(format_message("{--wide-lr} needs {--wide-optimizer}."));
    wide = Optimizer(wide, Optimizer::Part::kWide).options();
  }
  return options;
}

Json common_settings(const TrainOptions& options, bool is_builtin, bool has_valid_source) {
  Json settings = settings_to_json(options, is_builtin);
  settings.erase("data");
  settings["warm_start"] = !options.warm_start.empty();
  settings["max_restarts"] = options.recovery.max_restarts;
  settings["profile"] = options.loop.profile;
  settings["valid"] = has_valid_source;
  const ModelOptions& model = options.model;
  settings.update(to_json(model));
  settings.erase("name");
  const StrategyOptions& strategy = options.strategy;
  const auto named = [](std::optional<Strategy> part) { return part ? Json(name_of(*part)) : Json(); };
  const auto number = [](std::optional<int> value) { return value ? Json(*value) : Json(); };
  settings.update({{"model", is_builtin ? model.name : "a module"},
                   {"na", options.columns.na},
                   {"dense_strategy", named(strategy.dense)},
                   {"sparse_strategy", named(strategy.sparse)},
                   {"servers", number(strategy.servers)},
                   {"max_staleness", number(strategy.max_staleness)}});
  return settings;
}

std::string data_key(const TrainOptions& options) {
  const ColumnOptions& columns = options.columns;
  const TextOptions& text = options.text;
  Writer key;
  for (const auto* names : {&options.data, &options.valid, &columns.dense, &columns.sparse, &columns.ignore,
                            &columns.na, &columns.multi, &columns.time, &columns.classes, &text.names})
    key.put_texts(*names);
  key.put_texts({columns.label, columns.weight, text.format, text.encoding, text.cache, options.split, options.group,
                 options.warm_start, options.model.task});
  for (const StepOptions& step : columns.preprocess) key.put_texts({step.name, step.argument}).put_texts(step.columns);
  for (const std::vector<std::string>& shared : columns.share) key.put_texts(shared);
  const auto put = [&](const auto&... each) { (key.put(each.has_value()).put(each.value_or(0)), ...); };
  put(text.separator, text.header, text.decimal, text.skip_lines, options.valid_fraction, options.memory_limit);
  key.put(text.skip_bad_rows).put(options.min_count).put(options.keep_negatives).put(options.tables.keep_ids);
  const bool holds_out = options.valid_fraction != 0 && options.valid.empty();
  // Free workers have their rows dealt in whole batches.
  const bool is_free = options.strategy.dense == Strategy::kPsAsync;
  key.put(holds_out || options.keep_negatives < 1 ? options.loop.seed : 0).put(options.loop.progressive);
  return in_hex(hash_bytes(key.put(is_free ? options.loop.batch_size : 0)
                               .put(options.strategy.sparse == Strategy::kPsAsync && is_free)
                               .bytes()));
}

void announce_model(const TrainOptions& options, const Context& context) {
  inform(context, fmt::format("model    {}, {}", describe(options.model),
                              options.precision == Precision::kBf16 ? "bf16" : "fp32"));
  const OptimizerOptions& wide = options.wide_optimizer;
  inform(context,
         fmt::format("updates  {} at {} for layers, {} at {:.3} for tables, {}batches of {}", options.optimizer.name,
                     *options.optimizer.lr, options.sparse_optimizer.name, *options.sparse_optimizer.lr,
                     wide.name.empty() ? "" : fmt::format("{} at {:.3} for the wide part, ", wide.name, *wide.lr),
                     with_commas(static_cast<std::uint64_t>(options.loop.batch_size))));
}

void announce_workers(const Placement& placement, const Hosts& hosts, bool warns, const Context& context) {
  inform(context, fmt::format("workers  {}{} with {}{}", hosts.workers(),
                              hosts.count() > 1 ? fmt::format(" on {} hosts, here", hosts.count()) : "",
                              counted(placement.threads, "thread"), placement.workers > 1 ? " each" : ""));
  if (!warns || placement.fits()) return;
  warn(context, fmt::format("{} will share {}, which is slower than one for each.",
                            counted(placement.replicas(), "thread"), counted(placement.cores, "core")));
}

}  // namespace shoal
