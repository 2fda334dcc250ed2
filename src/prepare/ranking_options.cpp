#include "prepare/ranking_options.h"

#include <algorithm>

#include "base/checks.h"
#include "base/messages.h"
#include "graph/catalog.h"
#include "shoal/error.h"

namespace shoal {

std::optional<int> effective_top(const TrainOptions& options) {
  constexpr int kUsualTop = 10;
  const bool retrieves = is_retrieval(options.model);
  if (!(options.listwise || retrieves) || options.valid_fraction == 0) return options.loop.top;
  return options.loop.top.value_or(retrieves ? kUsualRetrievalTop : kUsualTop);
}

void check_ranking(const std::string& group, std::optional<int> top, bool is_listwise, const std::vector<Task>& tasks) {
  if (top) require(*top >= 1, "--top", "at least 1", *top);
  const bool ranks = is_listwise || top;
  const Message ranker = is_listwise ? "the listwise loss" : Message::option("--top");
  if (ranks && group.empty())
    throw InputError(format_message("{} needs {--group}, which says which rows are ranked together.", ranker));
  if (group.empty() || tasks.empty()) return;
  if (ranks && std::ranges::count(tasks, Task::kMulticlass) == std::ssize(tasks))
    throw InputError(format_message("{} cannot rank rows by a multi-class label.", ranker));
  if (!ranks && std::ranges::none_of(tasks, [](Task task) { return has_logit(task) || task == Task::kCustom; }))
    throw InputError(format_message("{--group} is for AUC, which needs a binary task. For NDCG, add {--top}."));
}

}  // namespace shoal
