#pragma once

#include <functional>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "metrics/spill_vector.h"
#include "metrics/task_metrics.h"
#include "shoal/results.h"

// A unit, which is a row or a group, has an *influence* on a metric: how far it moves the metric, to first order. The
// sum of the squared influences estimates the metric's variance, as a bootstrap would, but with no random numbers.

namespace shoal {

/// One metric of one model, with the influences of its units.
struct Influences {
  std::string label;
  std::string metric;
  double value = 0;
  std::size_t units = 0;
  std::size_t evidence = 0;  ///< So many units have a weight. For AUC, these are the rows of the rarer class.
  std::function<std::vector<double>(Range)> of_units;
};

/// Keeps a model's score for each row and its metrics for each group, in bounded memory, to give their influences.
class InfluenceRecorder {
 public:
  /// It borrows the heads, and has `metrics` tell it of each group.
  InfluenceRecorder(const Heads& heads, std::size_t most_bytes, TaskMetrics& metrics);
  InfluenceRecorder(const InfluenceRecorder&) = delete;
  InfluenceRecorder& operator=(const InfluenceRecorder&) = delete;

  /// Adds rows, whose scores are [rows, outputs].
  void add(std::span<const float> scores, const Targets& targets);
  /// Returns the influences on those main metrics that the finished `metrics` define. They borrow from the recorder.
  std::vector<Influences> influences(const Metrics& metrics) const;

  /// A row with its score as `TaskRows` gives it, or a group with its metric as the score. A row that lacks the label
  /// has no weight.
  struct Unit {
    float score = 0;
    float label = 0;
    float weight = 0;
  };

 private:
  /// The units of one label: all rows, and for each metric of groups those groups for which it is defined.
  struct LabelUnits {
    SpillVector<Unit> rows;
    std::map<std::string_view, SpillVector<Unit>> groups{};
  };

  std::vector<Influences> label_influences(std::size_t index, const Metrics& metrics) const;

  const Heads& heads_;
  std::vector<LabelUnits> labels_;
  TaskRows task_rows_;
};

/// Returns each metric with its 95% interval.
std::vector<Estimate> intervals_of(const std::vector<Influences>& metrics);

/// Returns the difference in each metric that two models both have, with its 95% interval. Their units are the same.
std::vector<Difference> differences_between(const std::vector<Influences>& own, const std::vector<Influences>& other);

}  // namespace shoal
