#include "train/calibrator.h"

#include <algorithm>
#include <cmath>
#include <string>

namespace shoal {
namespace {

/// The weights of the rows whose logits fall in one bin of a histogram.
struct LogitBin {
  double logit;
  double weight;
  double positives;
};

/// The summed log loss under one slope and shift, with its first and second derivatives by the two.
struct LossAt {
  LossAt(std::span<const LogitBin> bins, double own_slope, double own_shift) : slope(own_slope), shift(own_shift) {
    for (const auto& [logit, weight, positives] : bins) {
      const double score = slope * logit + shift;
      const double small = std::exp(-std::abs(score));
      const double error = weight * (score >= 0 ? 1 : small) / (1 + small) - positives;
      const double curvature = weight * small / ((1 + small) * (1 + small));
      loss += weight * (std::max(score, 0.0) + std::log1p(small)) - positives * score;
      by_slope += error * logit;
      by_shift += error;
      by_slope_twice += curvature * logit * logit;
      by_both += curvature * logit;
      by_shift_twice += curvature;
    }
  }

  /// Returns Newton's step for the slope and for the shift. The slope stays if all logits are alike.
  std::array<double, 2> step(bool moves_slope) const {
    const double determinant = by_slope_twice * by_shift_twice - by_both * by_both;
    if (!moves_slope || determinant <= 1e-9 * by_slope_twice * by_shift_twice) return {0, -by_shift / by_shift_twice};
    return {(by_both * by_shift - by_shift_twice * by_slope) / determinant,
            (by_both * by_slope - by_slope_twice * by_shift) / determinant};
  }

  double slope;
  double shift;
  double loss = 0;
  double by_slope = 0;
  double by_shift = 0;
  double by_slope_twice = 0;
  double by_both = 0;
  double by_shift_twice = 0;
};

/// Minimizes the loss by Newton's method, in which a step that does not lower the loss is halved.
LossAt minimize_loss(std::span<const LogitBin> bins, LossAt best, bool moves_slope) {
  constexpr int kMostTries = 100;
  constexpr double kLeastStep = 1e-4;
  std::array<double, 2> step = best.step(moves_slope);
  for (int tries = 0; tries < kMostTries && std::abs(step[0]) + std::abs(step[1]) > kLeastStep; ++tries) {
    const LossAt next(bins, best.slope + step[0], best.shift + step[1]);
    const bool is_lower = next.loss < best.loss;
    if (is_lower) best = next;
    step = is_lower ? best.step(moves_slope) : std::array{step[0] / 2, step[1] / 2};
  }
  return best;
}

/// Fits nothing, the shift, or the slope too: whichever the Bayesian information criterion prefers.
PlattScaling fit_platt_scaling(const Histogram& histogram, const std::array<double, 2>& squared_weights) {
  constexpr double kLeastRowsOfClass = 20;
  // A slope above 0 keeps the order of the rows. Without the upper bound, separable rows would give certainties.
  constexpr double kLeastSlope = 0.1;
  constexpr double kMostSlope = 4;

  // Unequal weights make rows prove less than their number: a class counts as its weight over `row_weight` rows.
  const Sums& sums = histogram.sums;
  const std::array<double, 2> class_weights = {sums.weight - sums.labels, sums.labels};
  double row_weight = 0;
  for (std::size_t i = 0; i < 2; ++i) {
    if (squared_weights[i] == 0 || class_weights[i] * class_weights[i] < kLeastRowsOfClass * squared_weights[i])
      return {};
    row_weight = std::max(row_weight, squared_weights[i] / class_weights[i]);
  }
  const double parameter_cost = row_weight * std::log(sums.weight / row_weight) / 2;

  std::vector<LogitBin> bins;
  for (std::size_t bin = 0; bin < Histogram::kBins; ++bin) {
    const double positives = histogram.counts[2 * bin + 1];
    if (const double weight = histogram.counts[2 * bin] + positives; weight > 0)
      bins.push_back({Histogram::score_in(bin), weight, positives});
  }
  const LossAt plain(bins, 1, 0);
  const LossAt shifted = minimize_loss(bins, plain, false);
  LossAt scaled = minimize_loss(bins, shifted, true);
  if (const double slope = std::clamp(scaled.slope, kLeastSlope, kMostSlope); slope != scaled.slope)
    scaled = minimize_loss(bins, {bins, slope, shifted.shift}, false);

  const std::array costs = {plain.loss, shifted.loss + parameter_cost, scaled.loss + 2 * parameter_cost};
  const auto cheapest = static_cast<std::size_t>(std::ranges::min_element(costs) - costs.begin());
  const LossAt chosen = std::array{plain, shifted, scaled}[cheapest];
  return {static_cast<float>(chosen.slope), static_cast<float>(chosen.shift)};
}

}  // namespace

Calibrator::Calibrator(const Heads& heads, std::size_t most_bytes)
    : heads_(heads), evidence_(heads.size()), rows_(most_bytes) {}

void Calibrator::add(const Scored& scored) {
  const std::string message = pack(scored);
  rounds_.push_back({rows_.size(), rows_.size() + message.size()});
  rows_.append(message);
  for (std::size_t i = 0; i < heads_.size(); ++i) {
    if (!has_logit(heads_[i].task)) continue;
    task_rows_.take(heads_, i, scored.scores(), scored.targets());
    const Targets& targets = task_rows_.targets;
    evidence_[i].histogram.add(Scale::kLogit, task_rows_.scores, targets);
    for (std::size_t row = 0; row < task_rows_.scores.size(); ++row) {
      const double weight = targets.weight_of(row);
      evidence_[i].squared_weights[0] += weight * weight * (1 - targets.labels[row]);
      evidence_[i].squared_weights[1] += weight * weight * targets.labels[row];
    }
  }
}

Heads Calibrator::finish(const std::function<void(const Scored&)>& use, const Hosts& hosts) const {
  Heads heads = heads_;
  for (std::size_t i = 0; i < heads.size(); ++i) {
    Evidence all;
    for (const Evidence& each : hosts.join(std::vector{evidence_[i]})) {
      all.histogram.add(each.histogram);
      std::ranges::transform(all.squared_weights, each.squared_weights, all.squared_weights.begin(), std::plus());
    }
    heads[i].platt_scaling = fit_platt_scaling(all.histogram, all.squared_weights);
  }
  std::vector<float> scores;
  for (const Range bytes : rounds_) {
    const std::vector<char> message = rows_.read(bytes);
    Scored scored = unpack_scored({message.data(), message.size()});
    scores.assign(scored.scores().begin(), scored.scores().end());
    calibrate(heads, scores);
    scored.outputs.data = scores.data();
    use(scored);
  }
  return heads;
}

}  // namespace shoal
