#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string_view>
#include <utility>

#include "base/hosts.h"
#include "base/sorter.h"
#include "shoal/results.h"

namespace shoal {

/// Hears a metric's value for one group, and the group's weight in the mean. The metric's name is a literal. The order
/// of the groups does not depend on the scores.
using GroupObserver = std::function<void(std::string_view metric, double value, double weight)>;

/// Computes the exact metrics within groups for one label, in bounded memory: the grouped AUC, NDCG, MRR and the hit
/// rate. The rows may come in any order, and none of the metrics depends on it.
class GroupMetrics {
 public:
  /// `top` is the k of NDCG and of the hit rate. If it is 0, only the grouped AUC is computed.
  GroupMetrics(std::size_t top, const std::shared_ptr<SortBudget>& budget) : top_(top), rows_(budget) {}

  /// Makes `finish` tell `observer` of each group.
  void observe(GroupObserver observer) { observer_ = std::move(observer); }
  bool ranks() const { return top_ > 0; }
  void add(std::uint64_t group, float prediction, float label, float weight);
  /// Sets those of the metrics that are defined. Unless the label `has_auc`, that is only NDCG. They are for the rows
  /// of all `hosts`, which must call it together.
  void finish(bool has_auc, Metrics& metrics, const Hosts& hosts = Hosts());

 private:
  /// One scored row. These sort by group, and then from the highest prediction to the lowest.
  struct Row {
    auto operator<=>(const Row&) const = default;  // NOLINT(modernize-use-nullptr): it compares with 0

    std::uint64_t group;
    float negated_prediction;
    float label;
    double weight;
  };

  std::size_t top_;
  Sorter<Row> rows_;
  GroupObserver observer_;
  bool lacks_predictions_ = false;
  bool has_soft_labels_ = false;  ///< Whether any label is other than 0 and 1.
};

}  // namespace shoal
