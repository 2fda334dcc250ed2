#include "api/retrieval_settings.h"

#include "base/messages.h"
#include "base/text.h"
#include "data/side_options.h"
#include "graph/catalog.h"
#include "options/settings.h"
#include "options/table.h"
#include "prepare/ranking_options.h"
#include "shoal/error.h"

namespace shoal {

bool is_retrieval(const ModelOptions& model) { return model.task == kRetrievalTask || model.name == kRetrievalModel; }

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

void resolve_retrieval(TrainOptions& options, const std::set<std::string>& given) {
  for (const char* flag : {"--knots", "--statistics", "--min-count", "--keep-negatives", "--label-weight", "--classes",
                           "--loss", "--pointwise-weight", "--progressive", "--calibrate", "--group", "--device"}) {
    if (!find_option(flag)->has_default_in(options))
      throw InputError(format_message("{} does not apply to retrieval.", Message::option(flag)));
  }
  if (options.strategy.dense == Strategy::kPsAsync || options.strategy.sparse == Strategy::kPsAsync)
    throw InputError("retrieval takes its negatives from the whole batch, so it needs synchronous strategies.");
  if (options.split == "stratified")
    throw InputError(format_message("{--split}: retrieval has no labels to stratify by."));
  if (options.loop.top && options.valid_fraction == 0)
    throw InputError(format_message("{--top} is for the validation rows, but there are none."));

  options.loop.top = options.loop.top.value_or(kUsualRetrievalTop);
  options.tables.keep_ids = true;
  // A warm start has the shape of its model.
  if (!options.warm_start.empty()) return;
  constexpr int kDim = 64;
  if (!given.contains("--dim")) options.model.dim = kDim;
  if (!given.contains("--tower")) options.model.tower.clear();
}

}  // namespace shoal
