#include "train/metrics.h"

#include <bit>
#include <cmath>
#include <utility>

namespace shoal {
namespace {

/// AUC is the share of pairs in which the positive scores higher, with ties as halves.
class AucCounter {
 public:
  /// `ranked` is a score and then the label's bit. Those must not fall from one call to the next.
  void add(std::uint64_t ranked, std::uint64_t count = 1) {
    if (std::exchange(last_, ranked >> 1U) != ranked >> 1U) negatives_below_ = negatives_;
    if ((ranked & 1U) != 0) twice_wins_ += static_cast<long double>(negatives_below_ + negatives_) * count;
    ((ranked & 1U) != 0 ? positives_ : negatives_) += count;
  }

  double rows() const { return static_cast<double>(positives_ + negatives_); }
  std::optional<double> auc() const {
    if (negatives_ == 0 || positives_ == 0) return std::nullopt;
    return static_cast<double>(twice_wins_ / (2.0L * negatives_ * positives_));
  }

 private:
  std::uint64_t last_ = 0;
  std::uint64_t positives_ = 0;
  std::uint64_t negatives_ = 0;
  std::uint64_t negatives_below_ = 0;
  long double twice_wins_ = 0;
};

}  // namespace

void Sums::add(Scale scale, float score, float label) {
  const double prediction = scale == Scale::kLogit ? sigmoid(score) : score;
  ++rows;
  correct += (score > 0) == (label > 0) ? 1 : 0;
  unranked += (label != 0 && label != 1) || std::isnan(score) ? 1 : 0;
  logloss += scale == Scale::kLogit ? logistic_loss(score, label) : 0;
  squared_error += (prediction - label) * (prediction - label);
  predictions += prediction;
  labels += label;
}

void Sums::add(const Sums& other) {
  *this = {rows + other.rows,
           correct + other.correct,
           unranked + other.unranked,
           logloss + other.logloss,
           squared_error + other.squared_error,
           predictions + other.predictions,
           labels + other.labels};
}

Metrics Sums::metrics(Scale scale) const {
  const auto count = static_cast<double>(std::max<std::uint64_t>(rows, 1));
  Metrics result{.rows = rows, .logloss = scale == Scale::kLogit ? logloss / count : NAN};
  if (scale == Scale::kValue) result.loss = squared_error / count;
  if (scale == Scale::kOther && (has_auc(scale) || std::isnan(predictions))) return result;
  result.rmse = std::sqrt(squared_error / count);
  if (labels != 0) result.calibration = predictions / labels;
  if (scale != Scale::kLogit) return result;
  result.accuracy = static_cast<double>(correct) / count;
  if (const double rate = labels / count; rate > 0 && rate < 1)
    result.normalized_entropy = result.logloss / -(rate * std::log(rate) + (1 - rate) * std::log1p(-rate));
  return result;
}

void MetricsAccumulator::add(std::span<const float> scores, const float* labels, const std::uint64_t* groups) {
  if (histogram_ != nullptr) histogram_->add(scale_, scores, labels);
  for (std::size_t i = 0; i < scores.size(); ++i) {
    sums_.add(scale_, scores[i], labels[i]);
    if (!sums_.has_auc(scale_)) continue;
    const std::uint32_t ranked = std::bit_cast<std::uint32_t>(sigmoid(scores[i])) << 1U | (labels[i] > 0 ? 1U : 0U);
    scores_.add(ranked);
    if (groups != nullptr) grouped_.add({groups[i], ranked});
  }
}

Metrics MetricsAccumulator::finish() {
  Metrics metrics = sums_.metrics(scale_);
  if (loss_) metrics.loss = *loss_ / static_cast<double>(sums_.rows);
  if (!sums_.has_auc(scale_)) return metrics;
  AucCounter all;
  scores_.drain([&](std::uint32_t ranked) { all.add(ranked); });
  metrics.auc = all.auc();

  // The mean over the groups that have both classes, weighted by their rows.
  AucCounter own;
  std::uint64_t group = 0;
  double sum = 0;
  double rows = 0;
  const auto end_group = [&] {
    sum += own.rows() * own.auc().value_or(0);
    rows += own.auc() ? own.rows() : 0;
    own = {};
  };
  grouped_.drain([&](const Grouped& row) {
    if (std::exchange(group, row.group) != row.group) end_group();
    own.add(row.score);
  });
  end_group();
  if (rows > 0) metrics.grouped_auc = sum / rows;
  return metrics;
}

void Histogram::add(Scale scale, std::span<const float> scores, const float* labels) {
  for (std::size_t i = 0; i < scores.size(); ++i) {
    sums.add(scale, scores[i], labels[i]);
    const float place = (std::fmin(std::fmax(scores[i], -kReach), kReach) + kReach) / (2 * kReach) * (kBins - 1);
    ++counts[2 * static_cast<std::size_t>(place) + (labels[i] > 0 ? 1 : 0)];
  }
}

void Histogram::add(const Histogram& other) {
  sums.add(other.sums);
  std::ranges::transform(counts, other.counts, counts.begin(), std::plus());
}

Metrics Histogram::metrics(Scale scale) const {
  Metrics result = sums.metrics(scale);
  AucCounter counter;
  for (std::size_t i = 0; i < counts.size(); ++i) counter.add(i, counts[i]);
  if (sums.has_auc(scale)) result.auc = counter.auc();
  return result;
}

bool is_better(const Metrics& candidate, const Metrics& best) {
  return candidate.auc != best.auc ? candidate.auc > best.auc : loss_of(candidate) < loss_of(best);
}

}  // namespace shoal
