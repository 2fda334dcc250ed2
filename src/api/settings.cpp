#include "api/settings.h"

#include <algorithm>

#include "api/devices.h"
#include "api/retrieval_settings.h"
#include "api/starting_point.h"
#include "api/stream_settings.h"
#include "base/checks.h"
#include "base/messages.h"
#include "cluster/placement.h"
#include "cluster/recovery.h"
#include "files/file_source.h"
#include "metrics/metric_keys.h"
#include "model/model_options.h"
#include "optim/schedule.h"
#include "options/table.h"
#include "prepare/ranking_options.h"
#include "prepare/training_data.h"
#include "strategy/plan.h"
#include "train/builtin_parts.h"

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
  if (options.model.name == kAutoModel && !options.warm_start.empty()) options.model.name.clear();
  resolve_retrieval_model(options);
  resolve_stream_options(options, has_valid_source);
  if (options.model.name == kAutoModel) options.model.name = kAutoBaseModel;
  if (options.loop.progressive) resolve_progressive(options, has_valid_source);
  check_values(options);
  if (!is_retrieval(options.model)) resolve_ranking(options, has_valid_source);
  options.loop.select = without_validation_prefix(options.loop.select);
  // A warm start may yet decide which model it is.
  if (options.warm_start.empty()) check_parts(options);
  if (options.model.task == "regression" && !options.columns.classes.empty())
    throw InputError(format_message("{--classes} does not apply to {--task} regression."));
  // A warm start may yet take a cap from its model.
  if (options.warm_start.empty()) static_cast<void>(TablePolicy(options.tables));
  check_schedule(options.loop);
  check(options.strategy);
  check_device_options(options);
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

}  // namespace shoal
