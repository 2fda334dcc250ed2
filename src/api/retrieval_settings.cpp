#include "api/retrieval_settings.h"

#include <cmath>

#include "base/checks.h"
#include "base/messages.h"
#include "base/report.h"
#include "base/text.h"
#include "data/side_options.h"
#include "graph/catalog.h"
#include "model/model_options.h"
#include "optim/optimizer.h"
#include "options/settings.h"
#include "options/table.h"
#include "prepare/ranking_options.h"
#include "shoal/error.h"

namespace shoal {

namespace {

constexpr int kDim = 64;
constexpr int kEpochsWithoutValidation = 10;
constexpr std::int64_t kBatchSize = 256;

/// Fills in the learning rate and Adagrad's first sum, so that one row's gradient moves a new embedding by about its
/// own length. From a sum near 0, Adagrad would take a full step for any gradient, even the tiny one of a drawn
/// negative.
OptimizerOptions with_default_rates(OptimizerOptions optimizer, std::int64_t batch_size) {
  constexpr double kRateForARow = 0.0235;
  constexpr double kAdagradRate = 0.2;
  // A gradient is a mean over the batch.
  const double rate = kRateForARow * static_cast<double>(batch_size);
  if (optimizer.name == "sgd") optimizer.lr = optimizer.lr.value_or(rate);
  if (!optimizer.name.ends_with("adagrad")) return optimizer;
  optimizer.lr = optimizer.lr.value_or(kAdagradRate);
  if (optimizer.initial_accumulator == OptimizerOptions().initial_accumulator)
    optimizer.initial_accumulator = std::pow(kAdagradRate / rate, 2);
  return optimizer;
}

}  // namespace

void resolve_retrieval_model(TrainOptions& options) {
  ModelOptions& model = options.model;
  if (!is_retrieval(model)) {
    if (std::ranges::count(split_list(model.task), kRetrievalTask) > 0)
      throw InputError(format_message("retrieval has no label, so {--task} cannot name it beside another task."));
    if (names_sides(options.columns) && !model.name.empty())
      throw InputError(
          format_message("{--user} and {--item} are for the {--task} retrieval, whose model is two-tower."));
    return;
  }
  const bool is_name_open = model.name.empty() || model.name == kAutoModel ||
                            (model.name == ModelOptions().name && !was_given(options, "--model"));
  const bool is_task_open = model.task.empty() || (model.task == ModelOptions().task && !was_given(options, "--task"));
  if ((model.name != kRetrievalModel && !is_name_open) || (model.task != kRetrievalTask && !is_task_open)) {
    throw InputError(format_message(
        "the {--task} retrieval and the model two-tower go only with each other, but they are {} and {}.",
        printable(model.task), printable(model.name)));
  }
  model.name = kRetrievalModel;
  model.task = kRetrievalTask;
  if (!names_sides(options.columns) && options.warm_start.empty())
    throw InputError(format_message("retrieval needs {--user} and {--item}, which name the columns of each side."));
}

void resolve_retrieval(TrainOptions& options, const std::set<std::string>& given, OptimizerOptions of_tables,
                       bool has_valid_source) {
  for (const char* flag : {"--knots", "--statistics", "--min-count", "--keep-negatives", "--label-weight", "--classes",
                           "--loss", "--pointwise-weight", "--progressive", "--calibrate", "--group", "--device"}) {
    if (!find_option(flag)->has_default_in(options))
      throw InputError(format_message("{} does not apply to retrieval.", Message::option(flag)));
  }
  if (options.strategy.dense == Strategy::kPsAsync || options.strategy.sparse == Strategy::kPsAsync)
    throw InputError("retrieval takes its negatives from the whole batch, so it needs synchronous strategies.");
  if (!options.loop.select.empty())
    require_choice("--select", options.loop.select, std::vector<std::string>{"ndcg", "recall", "hit_rate"});
  if (options.split == "stratified")
    throw InputError(format_message("{--split}: retrieval has no labels to stratify by."));
  if (options.loop.top && options.valid_fraction == 0)
    throw InputError(format_message("{--top} is for the validation rows, but there are none."));

  options.loop.top = options.loop.top.value_or(kUsualRetrievalTop);
  options.tables.keep_ids = true;
  // Unlike a click model, two towers go on improving for many epochs.
  if (!has_valid_source && options.valid_fraction == 0 && !options.loop.max_steps)
    options.loop.epochs = options.loop.epochs.value_or(kEpochsWithoutValidation);
  if (!given.contains("--batch-size")) options.loop.batch_size = kBatchSize;
  if (of_tables.name == TrainOptions().sparse_optimizer.name && !was_given(options, "--sparse-optimizer"))
    of_tables.name = "rowwise-adagrad";
  options.sparse_optimizer =
      Optimizer(with_default_rates(of_tables, options.loop.batch_size), Optimizer::Part::kSparse).options();
  // A warm start has the shape of its model.
  if (!options.warm_start.empty()) return;
  if (!given.contains("--dim")) options.model.dim = kDim;
  if (!given.contains("--tower")) options.model.tower.clear();
}

void warn_of_flags_without_layers(const TrainOptions& options, const std::set<std::string>& given, const Schema& schema,
                                  const Context& context) {
  if (!is_retrieval(options.model) || !options.model.tower.empty()) return;
  for (const char* flag : {"--activation", "--l2-deep"}) {
    if (!find_option(flag)->has_default_in(options))
      warn(context, format_message("there is no {--tower}, so {} has no effect.", Message::option(flag)));
  }
  const bool has_layers =
      !build_graph(options.model, model_inputs(options.model, schema)).layout().parameters().empty();
  if (!has_layers && given.contains("--lr") && options.optimizer.lr != options.sparse_optimizer.lr)
    warn(context, format_message("the towers have only tables, so {--lr} has no effect. Theirs is {--sparse-lr}."));
}

}  // namespace shoal
