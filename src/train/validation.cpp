#include "train/validation.h"

#include <cmath>

#include "train/calibrator.h"

namespace shoal {
namespace {

/// Finds whether the rows that have a weight all have the same label.
class LabelRange {
 public:
  void add(const Scored& scored) {
    for (std::size_t row = 0; row < scored.labels.size(); ++row) {
      if (scored.targets().weight_of(row) == 0) continue;
      least_ = std::min(least_, scored.labels[row]);
      most_ = std::max(most_, scored.labels[row]);
    }
  }

  bool has_one_value(const Hosts& hosts) const {
    const float least = std::ranges::min(hosts.join(std::vector{least_}));
    return least >= std::ranges::max(hosts.join(std::vector{most_}));
  }

 private:
  float least_ = INFINITY;
  float most_ = -INFINITY;
};

void gather_histograms(std::vector<TaskHistogram>& tasks, const Hosts& hosts) {
  Writer own;
  for (const TaskHistogram& task : tasks) own.put(task.histogram);
  const std::vector<std::string> messages = hosts.gather(own.bytes());
  for (std::size_t host = 1; hosts.self() == 0 && host < hosts.count(); ++host) {
    Reader items(messages[host]);
    for (TaskHistogram& task : tasks) task.histogram.add(items.get<Histogram>());
  }
}

void gather_outputs(ValidationOutputs& outputs, const Hosts& hosts) {
  const std::vector<std::string> messages = hosts.gather(hosts.self() > 0 ? pack(outputs.view()) : "");
  for (std::size_t host = 1; hosts.self() == 0 && host < hosts.count(); ++host)
    outputs.append(unpack_scored(messages[host]));
}

}  // namespace

void ValidationOutputs::append(const Scored& scored) {
  rows += scored.outputs.rows;
  outputs.insert(outputs.end(), scored.scores().begin(), scored.scores().end());
  labels.insert(labels.end(), scored.labels.begin(), scored.labels.end());
  weights.insert(weights.end(), scored.weights.begin(), scored.weights.end());
  groups.insert(groups.end(), scored.groups.begin(), scored.groups.end());
}

Scored ValidationOutputs::view() const {
  const std::size_t width = rows > 0 ? outputs.size() / rows : 0;
  return {{outputs.data(), rows, width, width}, labels, groups, weights};
}

ValidationResult validate_rows(const ValidationRequest& request, const ScoreRows& score, Trainable& trainable,
                               const Hosts& hosts) {
  const Heads heads = trainable.heads();
  const std::shared_ptr<SortBudget> budget = MetricsAccumulator::make_budget(request.saves_memory);
  ValidationResult result{.histograms = task_histograms(heads)};
  TaskMetrics metrics(heads, budget, request.top);
  metrics.also_fill(result.histograms);
  const bool has_classes = count_outputs(heads) == 1 && heads[0].task != Task::kRegression;
  LabelRange labels;
  const auto measure = [&](const Scored& scored) {
    trainable.measure(scored, metrics);
    if (request.wants_outputs) result.outputs.append(scored);
    if (has_classes) labels.add(scored);
  };
  if (request.calibrates) {
    Calibrator calibrator(heads, budget->bytes);
    score([&](const Scored& scored) { calibrator.add(scored); });
    trainable.calibrate(calibrator.finish(measure, hosts));
  } else {
    score(measure);
  }
  result.metrics = trainable.finish_measuring(metrics, hosts);
  result.has_one_class = has_classes && labels.has_one_value(hosts);
  gather_histograms(result.histograms, hosts);
  if (request.wants_outputs) gather_outputs(result.outputs, hosts);
  return result;
}

}  // namespace shoal
