#include "metrics/task_metrics.h"

#include <fmt/format.h>

#include <cmath>

#include "base/report.h"
#include "base/text.h"
#include "kernels/softmax.h"

namespace shoal {
namespace {

/// Adds one label's metrics to those of its model. `weight` is that of the rows that have the label.
void add_task(Metrics own, const std::string& label, double weight, double loss_factor, Metrics& whole) {
  if (weight == 0) own = {.rows = own.rows, .logloss = NAN};
  whole.loss = whole.loss.value_or(0) + (weight > 0 ? loss_factor * loss_of(own) : 0);
  own.label = label;
  whole.tasks.push_back(std::move(own));
}

/// Returns the mean of those labels' NDCG that have one, in which each counts as its weight.
std::optional<double> mean_ndcg(const std::vector<Metrics>& tasks, const Heads& heads) {
  double sum = 0;
  double weight = 0;
  for (std::size_t i = 0; i < tasks.size(); ++i) {
    sum += heads[i].weight * tasks[i].ndcg.value_or(0);
    weight += tasks[i].ndcg ? heads[i].weight : 0;
  }
  return weight > 0 ? std::optional(sum / weight) : std::nullopt;
}

}  // namespace

void TaskRows::take(const Heads& heads, std::size_t index, std::span<const float> all_scores,
                    const Targets& all_targets) {
  const Head& head = heads[index];
  const std::size_t outputs = count_outputs(heads);
  scores = all_scores;
  targets = all_targets;
  targets.are_soft = head.task == Task::kSoftBinary;
  if (outputs == 1) return;

  scores_.clear();
  labels_.clear();
  groups_.clear();
  weights_.clear();
  probabilities_.resize(head.width);
  for (std::size_t row = 0; row < all_scores.size() / outputs; ++row) {
    const float label = all_targets.labels[row * heads.size() + index];
    if (std::isnan(label)) continue;
    const std::span<const float> own = all_scores.subspan(row * outputs + head.first, head.width);
    if (head.task == Task::kMulticlass) {
      const auto position = static_cast<std::size_t>(label);
      scores_.push_back(own[position] - kernels::softmax(own, probabilities_.data()));
      labels_.push_back(&*std::ranges::max_element(own) == &own[position] ? 1 : 0);
    } else {
      scores_.push_back(own[0]);
      labels_.push_back(label);
    }
    if (all_targets.groups != nullptr) groups_.push_back(all_targets.groups[row]);
    if (all_targets.weights != nullptr) weights_.push_back(all_targets.weights[row]);
  }
  scores = scores_;
  targets.labels = labels_.data();
  if (targets.groups != nullptr) targets.groups = groups_.data();
  if (targets.weights != nullptr) targets.weights = weights_.data();
}

std::vector<TaskHistogram> task_histograms(const Heads& heads) {
  std::vector<TaskHistogram> tasks;
  tasks.reserve(heads.size());
  for (std::size_t i = 0; i < heads.size(); ++i)
    tasks.push_back({heads[i].label, scale_of(heads[i].task), loss_factor(heads, i)});
  return tasks;
}

Metrics metrics_of(const std::vector<TaskHistogram>& tasks, std::uint64_t rows) {
  if (tasks.size() == 1) return tasks[0].histogram.metrics(tasks[0].scale);
  Metrics whole{.rows = rows, .logloss = NAN};
  for (const auto& [label, scale, factor, histogram] : tasks)
    add_task(histogram.metrics(scale), label, histogram.sums.weight, factor, whole);
  return whole;
}

TaskMetrics::TaskMetrics(const Heads& heads, const std::shared_ptr<SortBudget>& budget, int top) : heads_(heads) {
  accumulators_.reserve(heads.size());
  for (const Head& head : heads) accumulators_.emplace_back(scale_of(head.task), budget, top);
}

void TaskMetrics::add(std::span<const float> scores, const Targets& targets) {
  const std::size_t rows = scores.size() / count_outputs(heads_);
  rows_ += rows;
  for (std::size_t row = 0; row < rows; ++row) weight_ += targets.weight_of(row);
  for (std::size_t i = 0; i < heads_.size(); ++i) {
    task_rows_.take(heads_, i, scores, targets);
    accumulators_[i].add(task_rows_.scores, task_rows_.targets);
  }
}

void TaskMetrics::also_fill(std::vector<TaskHistogram>& tasks) {
  for (std::size_t i = 0; i < heads_.size(); ++i) accumulators_[i].also_fill(tasks[i].histogram);
}

void TaskMetrics::add_losses(std::span<const double> sums_over_rows) {
  losses_.resize(sums_over_rows.size());
  for (std::size_t i = 0; i < losses_.size(); ++i) losses_[i] += sums_over_rows[i];
}

void TaskMetrics::merge_sums(const Hosts& hosts) {
  Writer own;
  own.put(std::exchange(rows_, 0)).put(std::exchange(weight_, 0)).put(reports_loss_);
  for (const std::string& message : hosts.all_gather(own.put_array(std::exchange(losses_, {})).bytes())) {
    Reader items(message);
    rows_ += items.get<std::uint64_t>();
    weight_ += items.get<double>();
    reports_loss_ |= items.flag();
    // A host without rows has no losses.
    if (const std::span<const double> losses = items.array<double>(); !losses.empty()) add_losses(losses);
  }
}

Metrics TaskMetrics::finish(const Hosts& hosts) {
  merge_sums(hosts);
  Metrics whole = heads_.size() == 1 ? accumulators_[0].finish(hosts) : Metrics{.rows = rows_, .logloss = NAN};
  for (std::size_t i = 0; heads_.size() > 1 && i < heads_.size(); ++i) {
    Metrics own = accumulators_[i].finish(hosts);
    add_task(std::move(own), heads_[i].label, accumulators_[i].weight(), loss_factor(heads_, i), whole);
  }
  if (heads_.size() > 1) whole.ndcg = mean_ndcg(whole.tasks, heads_);
  if (reports_loss_) whole.loss = loss_of(whole);
  if (!losses_.empty()) whole.loss = losses_.size() == 1 ? losses_[0] / weight_ : 0;
  for (std::size_t i = 0; losses_.size() > 1 && i < losses_.size(); ++i) {
    if (const double weight = accumulators_.at(i).weight(); weight > 0) *whole.loss += losses_[i] / weight;
  }
  return whole;
}

void warn_of_undefined_tasks(const Metrics& metrics, const Heads& heads, std::string_view rows,
                             const Context& context) {
  for (std::size_t i = 0; i < metrics.tasks.size(); ++i) {
    const std::string label = in_quotes(heads[i].label);
    if (metrics.tasks[i].rows == 0) {
      warn(context, fmt::format("{} all lack the label {}, so it has no metrics.", rows, label));
    } else if (has_logit(heads[i].task) && !metrics.tasks[i].auc) {
      warn(context, fmt::format("{} are all of one class of {}, so its AUC is undefined.", rows, label));
    }
  }
}

}  // namespace shoal
