#include "train/metrics.h"

#include <bit>
#include <cmath>
#include <utility>

namespace shoal {
namespace {

/// Computes AUC from rows in rising order of score. AUC is the share of pairs in which the positive row scores higher,
/// with ties as halves. A pair counts as the product of its rows' weights.
class AucCounter {
 public:
  /// Adds a row. `ranked` is its score followed by the label's bit, and must not fall from one call to the next.
  void add(std::uint64_t ranked, double weight = 1) {
    if (std::exchange(last_, ranked >> 1U) != ranked >> 1U) negatives_below_ = negatives_;
    if ((ranked & 1U) != 0) twice_wins_ += static_cast<long double>(negatives_below_ + negatives_) * weight;
    ((ranked & 1U) != 0 ? positives_ : negatives_) += weight;
  }

  /// Adds a row that is packed into `word`: the upper 32 bits are `ranked`, and the lower 32 are its weight as a float.
  void add_weighted(std::uint64_t word) { add(word >> 32U, std::bit_cast<float>(static_cast<std::uint32_t>(word))); }

  double weight() const { return positives_ + negatives_; }
  std::optional<double> auc() const {
    if (negatives_ == 0 || positives_ == 0) return std::nullopt;
    return static_cast<double>(twice_wins_ / (2.0L * negatives_ * positives_));
  }

 private:
  std::uint64_t last_ = 0;
  double positives_ = 0;
  double negatives_ = 0;
  double negatives_below_ = 0;
  long double twice_wins_ = 0;
};

/// Returns how much of a row counts as positive, which for a soft label is the label itself.
double positive_share(Scale scale, float label) { return scale == Scale::kLogit ? label : label > 0 ? 1.0F : 0.0F; }

}  // namespace

void Sums::add(Scale scale, float score, float label, double row_weight) {
  const double prediction = scale == Scale::kLogit ? sigmoid(score) : score;
  ++rows;
  weight += row_weight;
  if (scale == Scale::kClass) {
    correct += row_weight * label;
    logloss -= row_weight * score;
    return;
  }
  correct += row_weight * (score > 0 ? positive_share(scale, label) : 1 - positive_share(scale, label));
  unranked += (scale != Scale::kLogit && label != 0 && label != 1) || std::isnan(score) ? 1 : 0;
  logloss += scale == Scale::kLogit ? row_weight * logistic_loss(score, label) : 0;
  squared_error += row_weight * (prediction - label) * (prediction - label);
  predictions += row_weight * prediction;
  labels += row_weight * label;
}

void Sums::add(const Sums& other) {
  *this = {rows + other.rows,
           unranked + other.unranked,
           weight + other.weight,
           correct + other.correct,
           logloss + other.logloss,
           squared_error + other.squared_error,
           predictions + other.predictions,
           labels + other.labels};
}

Metrics Sums::metrics(Scale scale) const {
  if (rows > 0 && weight == 0) return {.rows = rows, .logloss = NAN};
  const double count = rows > 0 ? weight : 1;
  if (scale == Scale::kClass) return {.rows = rows, .logloss = logloss / count, .accuracy = correct / count};
  Metrics result{.rows = rows, .logloss = scale == Scale::kLogit ? logloss / count : NAN};
  if (scale == Scale::kValue) result.loss = squared_error / count;
  if (scale == Scale::kOther && (has_auc(scale) || std::isnan(predictions))) return result;
  result.rmse = std::sqrt(squared_error / count);
  if (labels != 0) result.calibration = predictions / labels;
  if (scale != Scale::kLogit) return result;
  result.accuracy = correct / count;
  if (const double rate = labels / count; rate > 0 && rate < 1)
    result.normalized_entropy = result.logloss / -(rate * std::log(rate) + (1 - rate) * std::log1p(-rate));
  return result;
}

void MetricsAccumulator::add(std::span<const float> scores, const Targets& targets) {
  if (histogram_ != nullptr) histogram_->add(scale_, scores, targets);
  const float* labels = targets.labels;
  for (std::size_t i = 0; i < scores.size(); ++i) {
    sums_.add(scale_, scores[i], labels[i], targets.weight_of(i));
    if (!sums_.has_auc(scale_)) continue;
    const auto rank = [&](bool is_positive, float weight) {
      const std::uint32_t ranked = std::bit_cast<std::uint32_t>(sigmoid(scores[i])) << 1U | (is_positive ? 1U : 0U);
      const std::uint64_t weighted = std::uint64_t{ranked} << 32U | std::bit_cast<std::uint32_t>(weight);
      targets.weights != nullptr || targets.are_soft ? weighted_scores_.add(weighted) : scores_.add(ranked);
      if (targets.groups != nullptr) grouped_.add({targets.groups[i], weighted});
    };
    if (targets.are_soft) {
      rank(true, targets.weight_of(i) * labels[i]);
      rank(false, targets.weight_of(i) * (1 - labels[i]));
    } else {
      rank(labels[i] > 0, targets.weight_of(i));
    }
  }
}

Metrics MetricsAccumulator::finish() {
  Metrics metrics = sums_.metrics(scale_);
  if (!sums_.has_auc(scale_)) return metrics;
  AucCounter all;
  scores_.drain([&](std::uint32_t ranked) { all.add(ranked); });
  weighted_scores_.drain([&](std::uint64_t weighted) { all.add_weighted(weighted); });
  metrics.auc = all.auc();

  // The grouped AUC is the mean over the groups that have both classes, in which each counts as the weights of its rows
  // do.
  AucCounter own;
  std::uint64_t group = 0;
  double sum = 0;
  double weight = 0;
  const auto end_group = [&] {
    sum += own.weight() * own.auc().value_or(0);
    weight += own.auc() ? own.weight() : 0;
    own = {};
  };
  grouped_.drain([&](const Grouped& row) {
    if (std::exchange(group, row.group) != row.group) end_group();
    own.add_weighted(row.score);
  });
  end_group();
  if (weight > 0) metrics.grouped_auc = sum / weight;
  return metrics;
}

void Histogram::add(Scale scale, std::span<const float> scores, const Targets& targets) {
  for (std::size_t i = 0; i < scores.size(); ++i) {
    sums.add(scale, scores[i], targets.labels[i], targets.weight_of(i));
    const float place = (std::fmin(std::fmax(scores[i], -kReach), kReach) + kReach) / (2 * kReach) * (kBins - 1);
    const double share = positive_share(scale, targets.labels[i]);
    counts[2 * static_cast<std::size_t>(place)] += targets.weight_of(i) * (1 - share);
    counts[2 * static_cast<std::size_t>(place) + 1] += targets.weight_of(i) * share;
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
