#pragma once

#include <cstdint>
#include <span>

#include "shoal/results.h"
#include "train/sorted_scores.h"

namespace shoal {

/// Exact AUC and log loss over all rows given, in bounded memory.
class MetricsAccumulator {
 public:
  explicit MetricsAccumulator(bool saves_memory = false) : scores_(saves_memory ? 1U << 16U : 1U << 24U) {}

  void add(std::span<const float> logits, const float* labels);
  Metrics finish();

 private:
  /// The bits of each probability, which sort as the numbers do, and then its label. AUC is taken over probabilities,
  /// so that it can be recomputed from saved predictions.
  SortedScores scores_;
  std::uint64_t rows_ = 0;
  double loss_ = 0;
};

Metrics logistic_metrics(std::span<const float> logits, std::span<const float> labels);

inline double loss_of(const Metrics& metrics) { return metrics.loss.value_or(metrics.logloss); }

/// By AUC where it is defined, and by the loss otherwise.
bool is_better(const Metrics& candidate, const Metrics& best);

}  // namespace shoal
