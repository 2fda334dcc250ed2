#include "metrics/metrics.h"

#include <bit>
#include <cmath>

#include "metrics/auc_counter.h"
#include "metrics/repartition.h"

namespace shoal {
namespace {

/// Returns how much of a row counts as positive, which for a soft label is the label itself.
double positive_share(Scale scale, float label) { return scale == Scale::kLogit ? label : label > 0 ? 1.0F : 0.0F; }

/// Gives each host the rows of one range of scores, with the lowest on the first host. The ranges are cut at the
/// quantiles of a sample, and never between equal scores.
template <typename T>
void partition_by_score(Sorter<T>& rows, const Hosts& hosts) {
  if (hosts.count() == 1) return;
  constexpr std::uint64_t kSampleOfHost = 64;
  const auto score_of = [](T row) { return static_cast<std::uint32_t>(row >> (8 * sizeof(T) - 31)); };
  std::vector<std::uint32_t> sample;
  const std::uint64_t stride = divide_up(rows.size(), kSampleOfHost);
  std::uint64_t seen = 0;
  rows.for_each([&](T row) {
    if (seen++ % stride == 0) sample.push_back(score_of(row));
  });
  sample = hosts.join(sample);
  if (sample.empty()) return;
  std::ranges::sort(sample);
  repartition(rows, hosts, [&](T row) {
    const auto below = static_cast<std::size_t>(std::ranges::lower_bound(sample, score_of(row)) - sample.begin());
    return below * hosts.count() / (sample.size() + 1);
  });
}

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
    if (targets.groups != nullptr && (groups_.ranks() || sums_.has_auc(scale_))) {
      // A user's own scores may be of any size, so they are ranked as they are.
      const bool as_probability = scale_ == Scale::kLogit || !groups_.ranks();
      groups_.add(targets.groups[i], as_probability ? sigmoid(scores[i]) : scores[i], labels[i], targets.weight_of(i));
    }
    if (!sums_.has_auc(scale_)) continue;
    const auto rank = [&](bool is_positive, float weight) {
      const std::uint32_t ranked = std::bit_cast<std::uint32_t>(sigmoid(scores[i])) << 1U | (is_positive ? 1U : 0U);
      const std::uint64_t weighted = std::uint64_t{ranked} << 32U | std::bit_cast<std::uint32_t>(weight);
      targets.weights != nullptr || targets.are_soft ? weighted_scores_.add(weighted) : scores_.add(ranked);
    };
    if (targets.are_soft) {
      rank(true, targets.weight_of(i) * labels[i]);
      rank(false, targets.weight_of(i) * (1 - labels[i]));
    } else {
      rank(labels[i] > 0, targets.weight_of(i));
    }
  }
}

Metrics MetricsAccumulator::finish(const Hosts& hosts) {
  for (const Sums& each : hosts.join(std::vector{std::exchange(sums_, {})})) sums_.add(each);
  Metrics metrics = sums_.metrics(scale_);
  groups_.finish(sums_.has_auc(scale_), metrics, hosts);
  if (!sums_.has_auc(scale_)) return metrics;
  partition_by_score(scores_, hosts);
  partition_by_score(weighted_scores_, hosts);
  AucCounter own;
  scores_.drain([&](std::uint32_t ranked) { own.add(ranked); });
  weighted_scores_.drain([&](std::uint64_t weighted) { own.add_weighted(weighted); });
  AucCounter all;
  for (const AucCounter::Totals& each : hosts.join(std::vector{own.totals()})) all.add_higher(each);
  metrics.auc = all.auc();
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
  if (candidate.ndcg != best.ndcg) return candidate.ndcg > best.ndcg;
  return candidate.auc != best.auc ? candidate.auc > best.auc : loss_of(candidate) < loss_of(best);
}

}  // namespace shoal
