#include "train/metrics.h"

#include <bit>
#include <numeric>
#include <vector>

#include "model/loss.h"

namespace shoal {

void MetricsAccumulator::add(std::span<const float> logits, const float* labels) {
  for (std::size_t i = 0; i < logits.size(); ++i) {
    loss_ += logistic_loss(logits[i], labels[i]);
    scores_.add(std::bit_cast<std::uint32_t>(sigmoid(logits[i])) << 1U | (labels[i] > 0 ? 1U : 0U));
  }
  rows_ += logits.size();
}

Metrics MetricsAccumulator::finish() {
  Metrics metrics{.rows = rows_, .logloss = loss_ / static_cast<double>(std::max<std::uint64_t>(rows_, 1))};
  // AUC is the share of pairs in which the positive scores higher, with ties as halves.
  std::uint64_t negatives = 0;
  std::uint64_t negatives_below = 0;
  std::uint32_t last = 0;
  long double twice_wins = 0;
  scores_.drain([&](std::span<const std::uint32_t> scores) {
    for (const std::uint32_t score : scores) {
      if (std::exchange(last, score >> 1U) != score >> 1U) negatives_below = negatives;
      if ((score & 1U) != 0) twice_wins += static_cast<long double>(negatives_below + negatives);
      negatives += 1 - (score & 1U);
    }
  });
  if (negatives > 0 && negatives < rows_)
    metrics.auc = static_cast<double>(twice_wins / (2.0L * negatives * (rows_ - negatives)));
  return metrics;
}

Metrics logistic_metrics(std::span<const float> logits, std::span<const float> labels) {
  MetricsAccumulator accumulator;
  accumulator.add(logits, labels.data());
  return accumulator.finish();
}

bool is_better(const Metrics& candidate, const Metrics& best) {
  return candidate.auc != best.auc ? candidate.auc > best.auc : loss_of(candidate) < loss_of(best);
}

}  // namespace shoal
