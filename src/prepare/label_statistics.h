#pragma once

#include <string>
#include <vector>

#include "data/labels.h"
#include "prepare/moments.h"

namespace shoal {

/// The sums over the training rows that have one label, from which a model's first outputs for it follow.
struct LabelStatistics {
  void add(const LabelStatistics& other);
  /// Returns the sum of the rows' weights.
  double weight() const;
  /// Returns the share of a class, kept strictly between 0 and 1. `kept_negatives` is the share of the rows of class 0
  /// that sampling has left.
  double rate(std::size_t position, double kept_negatives = 1) const;

  Moments moments;  ///< In these, each row counts once.
  /// These are the weights of the rows of each class, which for a binary label are 0 and 1. A number has one class.
  std::vector<double> class_weights;
  /// Of the rows in which the label before this one is 0, so many have this label above 0, and so many lack it.
  std::uint64_t positives_after_zero = 0;
  std::uint64_t missing_after_zero = 0;
};

/// Returns the statistics of each of the rows' labels. Without `labels`, the rows count as having one number.
std::vector<LabelStatistics> label_statistics(const Rows& rows, const std::vector<Label>& labels);

/// Returns the statistics of all hosts together.
std::vector<LabelStatistics> sum_over_hosts(const std::vector<LabelStatistics>& own, const Hosts& hosts);

/// Returns a text such as `binary; weight 0.5; 1 is "buy", and 0 is "skip"`, which may be empty without the task.
std::string describe(const Label& label, bool with_task);

/// Returns a text such as "12.5% positive, missing in 30 rows". `rows` counts those that lack the label too.
std::string describe(const LabelStatistics& statistics, const Label& label, std::uint64_t rows);

}  // namespace shoal
