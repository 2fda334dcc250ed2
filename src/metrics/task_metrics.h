#pragma once

#include <span>
#include <string>
#include <vector>

#include "metrics/metrics.h"
#include "model/heads.h"
#include "shoal/context.h"

// These classes measure a model of any number of labels, by giving each label's rows to metrics of its own.

namespace shoal {

/// Picks one label's scores and targets out of scored rows, and leaves out the rows that lack it.
class TaskRows {
 public:
  /// Takes the rows of head number `index`. The results last until the next call, and may borrow the arguments.
  void take(const Heads& heads, std::size_t index, std::span<const float> all_scores, const Targets& all_targets);

  std::span<const float> scores;
  Targets targets;

 private:
  std::vector<float> scores_;
  std::vector<float> labels_;
  std::vector<std::uint64_t> groups_;
  std::vector<float> weights_;
  std::vector<float> probabilities_;
};

/// The histogram of one label, with what else it takes to give that label's metrics and curves.
struct TaskHistogram {
  std::string label;
  Scale scale = Scale::kLogit;
  double loss_factor = 1;
  Histogram histogram;
};

/// Returns an empty histogram for each head.
std::vector<TaskHistogram> task_histograms(const Heads& heads);

/// Returns the approximate metrics of a model, from the histograms of its labels over so many rows.
Metrics metrics_of(const std::vector<TaskHistogram>& tasks, std::uint64_t rows);

/// Computes the exact metrics of each of a model's labels, and the weighted sum of their losses. It borrows the heads.
class TaskMetrics {
 public:
  /// If `top` is above 0, the rows of each group are ranked too.
  explicit TaskMetrics(const Heads& heads,
                       const std::shared_ptr<SortBudget>& budget = MetricsAccumulator::make_budget(false), int top = 0);

  /// Adds rows, whose scores are [rows, outputs].
  void add(std::span<const float> scores, const Targets& targets);
  /// Makes `add` give each label's rows to its histogram too.
  void also_fill(std::vector<TaskHistogram>& tasks);
  /// Makes `finish` tell `observer` of each group, for the label with that number.
  void observe_groups(std::size_t index, GroupObserver observer) {
    accumulators_[index].observe_groups(std::move(observer));
  }
  /// Adds to the sums of a user's own losses, which are already multiplied by the weights of the rows and the labels.
  /// There is one for each label, which then counts as a mean over the rows that have it, or one for all.
  void add_losses(std::span<const double> sums_over_rows);
  /// Makes `finish` give the `loss` of a single label too, which is otherwise left to its other metrics.
  void report_loss() { reports_loss_ = true; }
  /// Returns the sum of the rows' weights so far. If that is 0, no metric is defined.
  double weight() const { return weight_; }
  /// Returns the metrics of the rows of all `hosts`, which must call it together.
  Metrics finish(const Hosts& hosts = Hosts());

 private:
  /// Makes the sums of the rows, their weights and their losses those of all hosts.
  void merge_sums(const Hosts& hosts);

  const Heads& heads_;
  std::vector<MetricsAccumulator> accumulators_;
  TaskRows task_rows_;
  std::uint64_t rows_ = 0;
  double weight_ = 0;
  std::vector<double> losses_;
  bool reports_loss_ = false;
};

/// Warns of each of several labels whose metrics are undefined. `rows` is what the message calls the rows.
void warn_of_undefined_tasks(const Metrics& metrics, const Heads& heads, std::string_view rows, const Context& context);

}  // namespace shoal
