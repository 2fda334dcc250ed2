#include "metrics/intervals.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <memory>

#include "metrics/metric_keys.h"

namespace shoal {
namespace {

using Unit = InfluenceRecorder::Unit;

/// Returns a function that gives `influence_of` each unit in a range.
auto for_each_unit(const SpillVector<Unit>& units, auto influence_of) {
  return [&units, influence_of](Range range) {
    std::vector<double> influences(range.size());
    std::ranges::transform(units.read(range), influences.begin(),
                           [&](const Unit& unit) { return unit.weight > 0 ? influence_of(unit) : 0.0; });
    return influences;
  };
}

/// Returns the influences on a metric that is the weighted mean of each unit's term.
Influences influences_on_mean(std::string_view metric, double mean, const SpillVector<Unit>& units, auto term_of) {
  Influences result{.metric = std::string(metric), .value = mean, .units = units.size()};
  double weight = 0;
  units.for_each([&](const Unit& unit) {
    weight += unit.weight;
    result.evidence += unit.weight > 0 ? 1 : 0;
  });
  result.of_units =
      for_each_unit(units, [=](const Unit& unit) { return unit.weight * (term_of(unit) - mean) / weight; });
  return result;
}

/// Returns the influences on a sum of metrics over the same units, each of which is multiplied by its factor.
Influences influences_on_sum(std::string metric, double value, std::vector<std::pair<double, Influences>> terms) {
  Influences result{.metric = std::move(metric), .value = value, .units = terms.at(0).second.units};
  for (const auto& [factor, term] : terms) result.evidence = std::max(result.evidence, term.evidence);
  result.of_units = [terms = std::move(terms)](Range range) {
    std::vector<double> sums(range.size());
    for (const auto& [factor, term] : terms) {
      const std::vector<double> own = term.of_units(range);
      for (std::size_t i = 0; i < sums.size(); ++i) sums[i] += factor * own[i];
    }
    return sums;
  };
  return result;
}

/// Knows for any score the share of each class that scores lower, with ties as halves. Scores tie within a bin.
///
/// A `Histogram` would not do, because its bins have a fixed width. These span just the scores that occur, so that a
/// model whose scores lie close together keeps its order, and the small difference between two models is not lost.
class ClassRanks {
 public:
  explicit ClassRanks(const SpillVector<Unit>& rows) {
    float most = -kReach;
    rows.for_each([&](const Unit& row) {
      if (row.weight == 0) return;
      least_ = std::min(least_, bounded(row.score));
      most = std::max(most, bounded(row.score));
    });
    bins_per_logit_ = most > least_ ? (kBins - 1) / (double{most} - least_) : 0;
    rows.for_each([&](const Unit& row) {
      for (std::size_t label = 0; label < 2; ++label) {
        const double weight = weight_in(label, row);
        if (weight == 0) continue;
        below_[bin_of(row.score)][label] += weight;
        ++rows_[label];
      }
    });
    for (std::array<double, 2>& bin : below_) {
      for (std::size_t label = 0; label < 2; ++label) {
        weights_[label] += bin[label];
        bin[label] = weights_[label] - bin[label] / 2;
      }
    }
  }

  std::size_t rows_of_rarer_class() const { return std::min(rows_[0], rows_[1]); }

  /// This is DeLong's influence: how far the share of its pairs that a row orders rightly lies from that of all pairs.
  double influence_on_auc(const Unit& row, double auc) const {
    const std::array<double, 2>& below = below_[bin_of(row.score)];
    return weight_in(1, row) / weights_[1] * (below[0] / weights_[0] - auc) +
           weight_in(0, row) / weights_[0] * (1 - below[1] / weights_[1] - auc);
  }

 private:
  static constexpr std::size_t kBins = 1U << 14U;
  static constexpr float kReach = 100;

  static float bounded(float score) { return std::fmin(std::fmax(score, -kReach), kReach); }
  static double weight_in(std::size_t label, const Unit& row) {
    return double{row.weight} * (label == 1 ? row.label : 1 - row.label);
  }
  std::size_t bin_of(float score) const {
    return static_cast<std::size_t>((double{bounded(score)} - least_) * bins_per_logit_);
  }

  float least_ = kReach;
  double bins_per_logit_ = 0;
  std::array<std::size_t, 2> rows_{};
  std::array<double, 2> weights_{};
  std::array<std::array<double, 2>, kBins> below_{};
};

Influences influences_on_auc(double auc, const SpillVector<Unit>& rows) {
  const auto ranks = std::make_shared<const ClassRanks>(rows);
  const auto influence_of = [ranks, auc](const Unit& row) { return ranks->influence_on_auc(row, auc); };
  return {"", "auc", auc, rows.size(), ranks->rows_of_rarer_class(), for_each_unit(rows, influence_of)};
}

/// Returns the influences on the log loss, or on the mean squared error of a label that has none.
Influences influences_on_loss(Scale scale, const Metrics& metrics, const SpillVector<Unit>& rows) {
  if (scale == Scale::kLogit || scale == Scale::kClass) {
    return influences_on_mean("logloss", metrics.logloss, rows, [scale](const Unit& row) {
      return scale == Scale::kLogit ? logistic_loss(row.score, row.label) : -row.score;
    });
  }
  return influences_on_mean("loss", std::pow(metrics.rmse.value_or(NAN), 2), rows,
                            [](const Unit& row) { return std::pow(double{row.score} - row.label, 2); });
}

/// Returns the value with its interval by the normal approximation, which is not trusted with few units.
Estimate estimate_of(const Influences& influences) {
  constexpr double kNormalQuantile = 1.959964;
  constexpr std::size_t kLeastUnits = 20;
  constexpr std::size_t kPieceUnits = 4096;
  double variance = influences.evidence < kLeastUnits ? NAN : 0;
  for (std::size_t first = 0; first < influences.units; first += kPieceUnits) {
    for (const double each : influences.of_units({first, std::min(first + kPieceUnits, influences.units)}))
      variance += each * each;
  }
  const double margin = kNormalQuantile * std::sqrt(variance);
  return {influences.label, influences.metric, influences.value, influences.value - margin, influences.value + margin};
}

Verdict verdict_on(const Estimate& difference, double other) {
  // Scores are floats, so a smaller share of a metric may come from their rounding.
  constexpr double kRounding = 1e-6;
  if (std::isnan(difference.low)) return Verdict::kTooFewRows;
  if ((difference.low <= 0 && difference.high >= 0) || std::abs(difference.value) <= kRounding * std::abs(other))
    return Verdict::kWithinNoise;
  return (difference.value > 0) == (mode_for(difference.metric) == "max") ? Verdict::kBetter : Verdict::kWorse;
}

}  // namespace

InfluenceRecorder::InfluenceRecorder(const Heads& heads, std::size_t most_bytes, TaskMetrics& metrics) : heads_(heads) {
  const std::size_t bytes = most_bytes / heads.size();
  for (std::size_t i = 0; i < heads.size(); ++i) {
    labels_.push_back({SpillVector<Unit>(bytes)});
    metrics.observe_groups(i, [this, i, bytes](std::string_view metric, double value, double weight) {
      SpillVector<Unit>& groups = labels_[i].groups.try_emplace(metric, bytes).first->second;
      groups.add({.score = static_cast<float>(value), .weight = static_cast<float>(weight)});
    });
  }
}

void InfluenceRecorder::add(std::span<const float> scores, const Targets& targets) {
  const std::size_t rows = scores.size() / count_outputs(heads_);
  for (std::size_t i = 0; i < heads_.size(); ++i) {
    task_rows_.take(heads_, i, scores, targets);
    for (std::size_t row = 0, taken = 0; row < rows; ++row) {
      Unit unit;
      if (!std::isnan(targets.labels[row * heads_.size() + i])) {
        unit = {task_rows_.scores[taken], task_rows_.targets.labels[taken], targets.weight_of(row)};
        ++taken;
      }
      labels_[i].rows.add(unit);
    }
  }
}

std::vector<Influences> InfluenceRecorder::label_influences(std::size_t index, const Metrics& metrics) const {
  const Scale scale = scale_of(heads_[index].task);
  const auto& [rows, groups] = labels_[index];
  std::vector<Influences> all;
  if (metrics.auc) all.push_back(influences_on_auc(*metrics.auc, rows));
  if (!std::isnan(metrics.logloss)) {
    all.push_back(influences_on_loss(scale, metrics, rows));
  } else if (const std::optional<double> rmse = metrics.rmse) {
    const double derivative = *rmse > 0 ? 1 / (2 * *rmse) : 0;
    all.push_back(influences_on_sum("rmse", *rmse, {{derivative, influences_on_loss(scale, metrics, rows)}}));
  }
  if (scale == Scale::kClass && metrics.accuracy)
    all.push_back(influences_on_mean("accuracy", *metrics.accuracy, rows, std::mem_fn(&Unit::label)));
  for (const MetricKey& metric : kOtherMetrics) {
    const auto units = groups.find(metric.name);
    if (const std::optional<double> value = metric.value_in(metrics); value && units != groups.end())
      all.push_back(influences_on_mean(metric.name, *value, units->second, std::mem_fn(&Unit::score)));
  }
  for (Influences& each : all) each.label = metrics.label;
  return all;
}

std::vector<Influences> InfluenceRecorder::influences(const Metrics& metrics) const {
  if (metrics.tasks.empty()) return label_influences(0, metrics);
  std::vector<Influences> all;
  std::vector<std::pair<double, Influences>> losses;
  for (std::size_t i = 0; i < heads_.size(); ++i) {
    const Metrics& own = metrics.tasks[i];
    std::ranges::move(label_influences(i, own), std::back_inserter(all));
    losses.emplace_back(loss_factor(heads_, i), influences_on_loss(scale_of(heads_[i].task), own, labels_[i].rows));
  }
  if (const double loss = loss_of(metrics); !std::isnan(loss))
    all.insert(all.begin(), influences_on_sum("loss", loss, std::move(losses)));
  return all;
}

std::vector<Estimate> intervals_of(const std::vector<Influences>& metrics) {
  std::vector<Estimate> all;
  for (const Influences& metric : metrics) {
    Estimate& own = all.emplace_back(estimate_of(metric));
    // No metric is below 0, and those that are best when high are shares.
    if (own.low < 0) own.low = 0;
    if (own.high > 1 && mode_for(own.metric) == "max") own.high = 1;
  }
  return all;
}

std::vector<Difference> differences_between(const std::vector<Influences>& own, const std::vector<Influences>& other) {
  std::vector<Difference> all;
  for (const Influences& metric : own) {
    const auto theirs = std::ranges::find_if(
        other, [&](const Influences& each) { return each.label == metric.label && each.metric == metric.metric; });
    if (theirs == other.end()) continue;
    Influences paired = influences_on_sum(metric.metric, metric.value - theirs->value, {{1, metric}, {-1, *theirs}});
    paired.label = metric.label;
    const Estimate difference = estimate_of(paired);
    all.push_back({difference, theirs->value, verdict_on(difference, theirs->value)});
  }
  return all;
}

}  // namespace shoal
