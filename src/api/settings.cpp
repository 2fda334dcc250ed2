#include "api/settings.h"

#include <cmath>

#include "api/flag_values.h"
#include "api/starting_point.h"
#include "base/checks.h"
#include "base/messages.h"
#include "base/report.h"
#include "cluster/recovery.h"
#include "files/file_source.h"
#include "model/column_widths.h"
#include "model/model_options.h"
#include "optim/schedule.h"
#include "options/table.h"
#include "prepare/ranking_options.h"
#include "prepare/training_data.h"
#include "strategy/plan.h"
#include "train/builtin_parts.h"
#include "train/metric_keys.h"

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

void resolve_ranking(TrainOptions& options, bool has_valid_source) {
  if (!options.listwise && options.pointwise_weight != TrainOptions().pointwise_weight)
    throw InputError(format_message("{--pointwise-weight} applies only where {--loss} is listwise."));
  options.loop.top = effective_top(options);
  check_ranking(options.group, options.loop.top, options.listwise);
  if (!options.loop.top) return;
  if (options.valid_fraction == 0)
    throw InputError(format_message("{--top} is for the validation rows, but there are none."));
  // Ranking part of a group would be another task, and an easier one.
  if (!has_valid_source && options.split == "random" && !was_given(options, "--split"))
    options.split = "group:" + options.group;
}

}  // namespace

TrainOptions resolve_options(TrainOptions options, bool has_valid_source) {
  if (options.model.name == kAutoModel) options.model.name = options.warm_start.empty() ? kAutoBaseModel : "";
  if (options.loop.progressive) resolve_progressive(options, has_valid_source);
  check_values(options);
  resolve_ranking(options, has_valid_source);
  options.loop.select = without_validation_prefix(options.loop.select);
  // A warm start may yet decide which model it is.
  if (options.warm_start.empty()) check_parts(options);
  if (options.model.task == "regression" && !options.columns.classes.empty())
    throw InputError(format_message("{--classes} does not apply to {--task} regression."));
  // A warm start may yet take a cap from its model.
  if (options.warm_start.empty()) static_cast<void>(TablePolicy(options.tables));
  check_schedule(options.loop);
  check(options.strategy);
  check(options.recovery, static_cast<int>(Placement(options.resources, 1).workers));
  check_resume_options(options);
  check_data_options(options, has_valid_source);
  options.text.pipe_timeout = options.timeout;
  check(options.text);
  constexpr double kUsualJoinSeconds = 60;
  options.join_timeout = options.join_timeout.value_or(std::min(options.timeout, kUsualJoinSeconds));
  resolve_optimizers(options);
  return options;
}

void resolve_optimizers(TrainOptions& options) {
  options.optimizer = Optimizer(options.optimizer, Optimizer::Part::kDense).options();
  options.sparse_optimizer = Optimizer(options.sparse_optimizer, Optimizer::Part::kSparse).options();
  if (OptimizerOptions& wide = options.wide_optimizer; !wide.name.empty() || wide.lr) {
    if (wide.name.empty()) throw InputError(format_message("{--wide-lr} needs {--wide-optimizer}."));
    wide = Optimizer(wide, Optimizer::Part::kWide).options();
  }
}

void announce_choice(const AutoChoice& choice, bool with_trials, const Context& context) {
  for (std::size_t i = 0; with_trials && i < choice.trials.size(); ++i) {
    const auto& [line, loss] = choice.trials[i];
    FlagValues own = parse_flags(line);
    std::erase_if(own, [&](const auto& flag) {
      return std::ranges::all_of(
          choice.trials, [&](const AutoTrial& each) { return std::ranges::count(parse_flags(each.flags), flag) > 0; });
    });
    inform(context, fmt::format("trial    on {}: {}{}{}", counted(choice.trial_rows, "row"),
                                loss ? fmt::format("valid loss {:.4f}", *loss) : "failed", own.empty() ? "" : ", with ",
                                format_flags(own)));
  }
  inform(context, "auto     " + printable(choice.flags));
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
  if (options.average > 0)
    inform(context, fmt::format("average  over {} epoch{}", options.average, options.average == 1 ? "" : "s"));
  if (options.rare_decay > 0)
    inform(context, fmt::format("decay    {} of an id's weights for each epoch without it", options.rare_decay));
}

void announce_table_caps(const TrainOptions& options, const Schema& schema, const Context& context) {
  const std::vector<std::size_t> tables = table_widths(options.model, schema);
  if (!options.tables.cap || tables.size() == 1) return;
  const std::size_t share = TablePolicy(options.tables, tables.size()).most_rows;
  const std::vector<std::size_t> widths = field_widths(options.model, schema);
  const std::vector<std::string> fields = schema.field_names();
  for (const std::size_t width : tables) {
    std::vector<std::string> names;
    for (std::size_t i = 0; i < fields.size(); ++i) {
      if (widths[i] == width) names.push_back(fields[i]);
    }
    inform(context, fmt::format("cap      {} of width {}, for {}", counted(share, "table row"), width, listed(names)));
  }
}

void announce_platt_scaling(const Heads& heads, const Context& context) {
  for (const Head& head : heads) {
    if (head.platt_scaling.is_identity()) continue;
    const auto [slope, shift] = head.platt_scaling;
    inform(context, fmt::format("logit    of {} is calibrated: times {:.3f}, {} {:.3f}", in_quotes(head.label), slope,
                                shift < 0 ? "minus" : "plus", std::abs(shift)));
  }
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
