#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "base/buffer.h"
#include "shoal/results.h"

namespace shoal {

/// Exact AUC and log loss over all rows given, in four bytes for each.
class MetricsAccumulator {
 public:
  void add(std::span<const float> logits, const float* labels);
  Metrics finish();

 private:
  /// For each class, the bits of its probabilities, which sort as the numbers do. AUC is taken over
  /// probabilities, so that it can be recomputed from saved predictions.
  std::array<Buffer<std::uint32_t>, 2> scores_;
  double loss_ = 0;
};

Metrics logistic_metrics(std::span<const float> logits, std::span<const float> labels);

inline double loss_of(const Metrics& metrics) { return metrics.loss.value_or(metrics.logloss); }

/// By AUC where it is defined, and by the loss otherwise.
bool is_better(const Metrics& candidate, const Metrics& best);

}  // namespace shoal
