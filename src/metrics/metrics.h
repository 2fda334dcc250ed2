#pragma once

#include <array>
#include <span>

#include "base/hosts.h"
#include "base/sorter.h"
#include "data/labels.h"
#include "data/rows.h"
#include "metrics/group_metrics.h"
#include "model/loss.h"
#include "shoal/results.h"

namespace shoal {

/// What the scores of one label mean, which decides the metrics that apply to them.
enum class Scale : std::uint8_t {
  kLogit,
  kValue,  ///< The scores are the values of a regression.
  /// The scores are for a user's loss. They rank rows if the labels are binary, and are values otherwise. NaN is
  /// neither.
  kOther,
  /// The label has several classes. `TaskRows` has made each row's score the logarithm of the probability of its true
  /// class, and has replaced its label with 1 if that class was the likeliest, and otherwise with 0.
  kClass,
};

constexpr Scale scale_of(Task task) {
  if (has_logit(task)) return Scale::kLogit;
  return task == Task::kRegression ? Scale::kValue : task == Task::kMulticlass ? Scale::kClass : Scale::kOther;
}

/// The labels, groups and weights of some rows that were scored. It borrows from the rows.
struct Targets {
  /// Returns the targets of `rows`, from row `first` on.
  static Targets of(const Rows& rows, std::size_t first = 0) {
    return {rows.labels_of(first).data(), rows.grouped ? rows.groups.data() + first : nullptr,
            rows.weighted ? rows.weights.data() + first : nullptr};
  }

  float weight_of(std::size_t row) const { return weights != nullptr ? weights[row] : 1; }

  const float* labels = nullptr;          ///< [rows, labels]
  const std::uint64_t* groups = nullptr;  ///< Null if the rows are not grouped.
  const float* weights = nullptr;         ///< Null if each row counts once.
  /// If this is set, a row with label p counts for AUC as a positive of weight p and a negative of weight 1 - p.
  bool are_soft = false;
};

/// The running sums from which all metrics but AUC follow. In the floating-point sums, each row's term is multiplied by
/// its weight.
struct Sums {
  void add(Scale scale, float score, float label, double row_weight);
  void add(const Sums& other);
  bool has_auc(Scale scale) const { return (scale == Scale::kLogit || scale == Scale::kOther) && unranked == 0; }
  Metrics metrics(Scale scale) const;

  std::uint64_t rows = 0;
  std::uint64_t unranked = 0;  ///< Rows without a score, or with a label of a user's own that is not binary.
  double weight = 0;
  double correct = 0;
  double logloss = 0;
  double squared_error = 0;
  double predictions = 0;
  double labels = 0;
};

struct Histogram;

/// Computes the exact metrics of one label over all rows that it is given, in bounded memory.
class MetricsAccumulator {
 public:
  static std::shared_ptr<SortBudget> make_budget(bool saves_memory) {
    return std::make_shared<SortBudget>(saves_memory ? 1U << 18U : 1U << 24U);
  }

  /// If `top` is above 0, the rows of each group are ranked too.
  explicit MetricsAccumulator(Scale scale = Scale::kLogit,
                              const std::shared_ptr<SortBudget>& budget = make_budget(false), int top = 0)
      : scale_(scale),
        scores_(budget),
        weighted_scores_(budget),
        groups_(scale == Scale::kClass ? 0 : static_cast<std::size_t>(top), budget) {}

  /// Adds scored rows. Either all rows have weights, or none has.
  void add(std::span<const float> scores, const Targets& targets);
  /// Makes `add` give the rows to `histogram` too.
  void also_fill(Histogram& histogram) { histogram_ = &histogram; }
  void observe_groups(GroupObserver observer) { groups_.observe(std::move(observer)); }
  /// Returns the sum of the rows' weights so far. If that is 0, no metric is defined.
  double weight() const { return sums_.weight; }
  /// Returns the metrics of the rows of all `hosts`, which must call it together.
  Metrics finish(const Hosts& hosts = Hosts());

 private:
  Scale scale_;
  Sums sums_;
  Histogram* histogram_ = nullptr;
  /// The bits of each probability, which sort as the numbers do, and then its label. AUC is taken over probabilities,
  /// so that it can be recomputed from saved predictions.
  Sorter<std::uint32_t> scores_;
  /// Takes the place of `scores_` for rows with weights. The upper half of a value is as there, and the lower half has
  /// the bits of the weight.
  Sorter<std::uint64_t> weighted_scores_;
  GroupMetrics groups_;
};

/// Accumulates approximate metrics in a fixed size, which checkpoints can hold. For AUC, logits within about 0.01 of
/// each other are ties.
struct Histogram {
  static constexpr std::size_t kBins = 2048;
  static constexpr float kReach = 12;

  /// Returns the score in the middle of a bin.
  static float score_in(std::size_t bin) {
    return (static_cast<float>(bin) + 0.5F) / (kBins - 1) * 2 * kReach - kReach;
  }

  void add(Scale scale, std::span<const float> scores, const Targets& targets);
  void add(const Histogram& other);
  Metrics metrics(Scale scale) const;

  Sums sums;
  std::array<double, 2 * kBins> counts{};  ///< The weights of the negative and of the positive rows of each bin.
};

/// The figures of a run's latest validation that a module's scheduler can watch. They are unset before the first.
struct LastValidation {
  std::optional<double> loss;
  std::optional<double> auc;
};

inline double loss_of(const Metrics& metrics) { return metrics.loss.value_or(metrics.logloss); }

/// Compares by NDCG, then by AUC, and then by the loss, as far as those before are equal or undefined.
bool is_better(const Metrics& candidate, const Metrics& best);

}  // namespace shoal
