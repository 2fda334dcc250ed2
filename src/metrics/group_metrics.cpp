#include "metrics/group_metrics.h"

#include <cmath>
#include <functional>
#include <optional>
#include <queue>
#include <utility>
#include <vector>

#include "base/random.h"
#include "metrics/auc_counter.h"
#include "metrics/repartition.h"

namespace shoal {
namespace {

/// The mean of one metric over the groups for which it is defined.
class MeanOverGroups {
 public:
  MeanOverGroups(std::string_view metric, const GroupObserver& observer) : metric_(metric), observer_(observer) {}

  void add(double value, double weight) {
    if (observer_) observer_(metric_, value, weight);
    sum_ += weight * value;
    weight_ += weight;
  }
  /// Returns the mean over the groups of all hosts, which must call it together.
  std::optional<double> mean(const Hosts& hosts) const {
    const std::vector<double> sums = hosts.sum(std::vector{sum_, weight_});
    return sums[1] > 0 ? std::optional(sums[0] / sums[1]) : std::nullopt;
  }

 private:
  std::string_view metric_;
  const GroupObserver& observer_;
  double sum_ = 0;
  double weight_ = 0;
};

/// Measures one group, from its rows in falling order of prediction. Where predictions tie, each metric is
/// its expected value over all orders of the tied rows.
class RankedGroup {
 public:
  /// The means to which each group adds itself.
  struct Means {
    MeanOverGroups auc, ndcg, mrr, hit_rate;
  };

  explicit RankedGroup(std::size_t top) : top_(top) {}

  void add(float prediction, float label, double weight) {
    if (std::exchange(prediction_, prediction) != prediction) end_tie();
    ++rows_;
    weight_ += weight;
    tie_.positive_weight += weight * label;
    tie_.negative_weight += weight * (1 - label);
    if (label <= 0 || top_ == 0) return;
    ++tie_.positives;
    tie_.gains += label;
    best_gains_.push(label);
    if (best_gains_.size() > top_) best_gains_.pop();
  }

  void add_to(Means& means) {
    end_tie();
    if (const std::optional<double> auc = auc_.auc()) means.auc.add(*auc, weight_);
    if (best_gains_.empty()) return;
    double ideal = 0;
    for (; !best_gains_.empty(); best_gains_.pop()) ideal += best_gains_.top() * discount(best_gains_.size() - 1);
    const double mean_weight = weight_ / static_cast<double>(rows_);
    means.ndcg.add(discounted_gains_ / ideal, mean_weight);
    means.mrr.add(reciprocal_rank_, mean_weight);
    means.hit_rate.add(hit_, mean_weight);
  }

 private:
  /// The latest rows, which all have the same prediction.
  struct Tie {
    std::uint64_t first = 0;  ///< The rank of the first of them, counted from 0.
    std::uint64_t positives = 0;
    double gains = 0;
    double positive_weight = 0;
    double negative_weight = 0;
  };

  static double discount(std::uint64_t rank) { return 1 / std::log2(static_cast<double>(rank + 2)); }

  void end_tie() {
    const Tie tie = std::exchange(tie_, {.first = rows_});
    // With both the order and the classes reversed, AUC stays the same.
    auc_.add(tie.first << 1U, tie.positive_weight);
    auc_.add(tie.first << 1U | 1U, tie.negative_weight);
    if (tie.positives == 0) return;
    for (std::uint64_t rank = tie.first; rank < rows_ && rank < top_; ++rank)
      discounted_gains_ += tie.gains / static_cast<double>(rows_ - tie.first) * discount(rank);
    if (reciprocal_rank_ > 0) return;
    double none_yet = 1;
    for (std::uint64_t rank = tie.first; rank + tie.positives <= rows_; ++rank) {
      // This is the chance that the group's first positive row has this rank.
      const double chance = none_yet * static_cast<double>(tie.positives) / static_cast<double>(rows_ - rank);
      none_yet -= chance;
      reciprocal_rank_ += chance / static_cast<double>(rank + 1);
      hit_ += rank < top_ ? chance : 0;
    }
  }

  std::size_t top_;
  AucCounter auc_;
  std::uint64_t rows_ = 0;
  double weight_ = 0;
  float prediction_ = 0;
  Tie tie_;
  std::priority_queue<float, std::vector<float>, std::greater<>> best_gains_;
  double discounted_gains_ = 0;
  double reciprocal_rank_ = 0;
  double hit_ = 0;
};

}  // namespace

void GroupMetrics::add(std::uint64_t group, float prediction, float label, float weight) {
  lacks_predictions_ |= std::isnan(prediction);
  has_soft_labels_ |= label != 0 && label != 1;
  if (weight > 0 && !lacks_predictions_) rows_.add({group, -prediction, label, weight});
}

void GroupMetrics::finish(bool has_auc, Metrics& metrics, const Hosts& hosts) {
  if (!hosts.any(rows_.size() > 0) || hosts.any(lacks_predictions_)) return;
  repartition(rows_, hosts, [&](const Row& row) { return mix(row.group) % hosts.count(); });
  RankedGroup::Means means{
      {"grouped_auc", observer_}, {"ndcg", observer_}, {"mrr", observer_}, {"hit_rate", observer_}};
  RankedGroup ranked(top_);
  std::uint64_t group = 0;
  rows_.drain([&](const Row& row) {
    if (std::exchange(group, row.group) != row.group) std::exchange(ranked, RankedGroup(top_)).add_to(means);
    ranked.add(-row.negated_prediction, row.label, row.weight);
  });
  ranked.add_to(means);
  metrics.ndcg = means.ndcg.mean(hosts);
  if (has_auc) metrics.grouped_auc = means.auc.mean(hosts);
  if (!has_auc || hosts.any(has_soft_labels_)) return;
  metrics.mrr = means.mrr.mean(hosts);
  metrics.hit_rate = means.hit_rate.mean(hosts);
}

}  // namespace shoal
