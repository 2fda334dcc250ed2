#pragma once

#include <optional>
#include <string>
#include <vector>

#include "data/labels.h"
#include "shoal/options.h"

// These functions say what `--group`, `--top` and the listwise loss need, in training and in evaluation alike.

namespace shoal {

/// Retrieval finds and measures so many items for a user, unless it is told otherwise.
constexpr int kUsualRetrievalTop = 20;

/// Returns the K of a run's NDCG@K, if it has one: that of `--top`, or the default under the listwise loss.
std::optional<int> effective_top(const TrainOptions& options);

/// Throws an `InputError` unless these options suit each other, and labels of these `tasks`. Before the data has been
/// read, there are no tasks.
void check_ranking(const std::string& group, std::optional<int> top, bool is_listwise,
                   const std::vector<Task>& tasks = {});

}  // namespace shoal
