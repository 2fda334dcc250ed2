#include "train/metrics.h"

#include <bit>
#include <numeric>
#include <vector>

#include "model/loss.h"

namespace shoal {
namespace {

void radix_sort(Buffer<std::uint32_t>& values) {
  constexpr unsigned kBits = 11;
  constexpr std::uint32_t kMask = (1U << kBits) - 1;
  Buffer<std::uint32_t> sorted(values.size());
  for (unsigned shift = 0; shift < 32; shift += kBits) {
    std::vector<std::size_t> starts(kMask + 2);
    for (const std::uint32_t value : values) ++starts[(value >> shift & kMask) + 1];
    std::partial_sum(starts.begin(), starts.end(), starts.begin());
    for (const std::uint32_t value : values) sorted[starts[value >> shift & kMask]++] = value;
    std::swap(values, sorted);
  }
}

/// The share of pairs in which the positive scores higher, with ties as halves. Both are sorted.
double area_under_curve(std::span<const std::uint32_t> negatives, std::span<const std::uint32_t> positives) {
  std::size_t below = 0;
  std::size_t not_above = 0;
  long double twice_wins = 0;
  for (const std::uint32_t score : positives) {
    while (below < negatives.size() && negatives[below] < score) ++below;
    while (not_above < negatives.size() && negatives[not_above] <= score) ++not_above;
    twice_wins += static_cast<long double>(below + not_above);
  }
  return static_cast<double>(twice_wins / (2.0L * negatives.size() * positives.size()));
}

}  // namespace

void MetricsAccumulator::add(std::span<const float> logits, const float* labels) {
  for (std::size_t i = 0; i < logits.size(); ++i) {
    loss_ += logistic_loss(logits[i], labels[i]);
    Buffer<std::uint32_t>& scores = scores_[labels[i] > 0 ? 1 : 0];
    scores.resize(scores.size() + 1);
    scores[scores.size() - 1] = std::bit_cast<std::uint32_t>(sigmoid(logits[i]));
  }
}

Metrics MetricsAccumulator::finish() {
  auto& [negatives, positives] = scores_;
  Metrics metrics{.rows = negatives.size() + positives.size()};
  if (metrics.rows > 0) metrics.logloss = loss_ / static_cast<double>(metrics.rows);
  if (negatives.empty() || positives.empty()) return metrics;
  radix_sort(negatives);
  radix_sort(positives);
  metrics.auc = area_under_curve(negatives, positives);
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
