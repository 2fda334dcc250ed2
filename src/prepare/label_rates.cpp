#include "prepare/label_rates.h"

#include <cmath>

#include "kernels/elementwise.h"
#include "prepare/scaler.h"

namespace shoal {

LabelRates LabelRates::of(const std::vector<Label>& labels) {
  std::vector<Rate> rates;
  for (std::size_t i = 0; i < labels.size(); ++i) {
    const Label& label = labels[i];
    if (label.task != Task::kMulticlass) {
      rates.push_back({.label = i, .is_logit = has_logit(label.task)});
    } else if (label.classes.size() <= kMostClasses) {
      for (int each = 0; each < std::ssize(label.classes); ++each) rates.push_back({.label = i, .of_class = each});
    }
  }
  for (Rate& rate : rates) rate.denominator = labels.size() == 1 ? 0 : 1 + rates.size() + rate.label;
  return {rates};
}

std::size_t LabelRates::width() const {
  std::size_t sums = inputs();
  for (const Rate& rate : rates) sums = std::max(sums, rate.denominator + 1);
  return round_up(sums, 2);
}

bool LabelRates::has_layout_of(const LabelRates& other) const {
  return std::ranges::equal(rates, other.rates, [](const Rate& a, const Rate& b) {
    return a.label == b.label && a.of_class == b.of_class && a.denominator == b.denominator;
  });
}

void LabelRates::write_terms(const Rows& rows, double kept_negatives, float* terms) const {
  const std::size_t sums = width();
  const auto negative_weight = static_cast<float>(1 / kept_negatives);
  std::fill_n(terms, rows.size() * sums, 0.0F);
  for (std::size_t row = 0, count = rows.size(); row < count; ++row, terms += sums) {
    const std::span<const float> labels = rows.labels_of(row);
    const float weight = (rows.weighted ? rows.weights[row] : 1) * (labels[0] == 0 ? negative_weight : 1);
    terms[0] = weight;
    for (std::size_t i = 0; i < rates.size(); ++i) {
      const Rate& rate = rates[i];
      const float label = labels[rate.label];
      if (std::isnan(label)) continue;
      const double value = rate.of_class != kNoClass
                               ? (label == static_cast<float>(rate.of_class) ? 1 : 0)
                               : (double{label} - rate.standardization.mean) * rate.standardization.factor;
      terms[1 + i] = weight * static_cast<float>(std::clamp<double>(value, -Scaler::kLimit, Scaler::kLimit));
      terms[rate.denominator] = weight;
    }
  }
}

void LabelRates::fit_priors(std::span<const double> sums) {
  constexpr double kLeastShare = 1e-6;
  for (std::size_t i = 0; i < rates.size(); ++i) {
    const double weight = sums[rates[i].denominator];
    const double mean = weight > 0 ? sums[1 + i] / weight : 0;
    rates[i].prior = static_cast<float>(rates[i].is_logit ? std::clamp(mean, kLeastShare, 1 - kLeastShare) : mean);
  }
}

void LabelRates::take_logs(std::span<float> ratios) const {
  if (std::ranges::all_of(rates, &Rate::is_logit)) return kernels::signed_log1p(ratios);
  const std::vector<float> means(ratios.begin(), ratios.end());
  kernels::signed_log1p(ratios);
  const std::size_t stride = width();
  for (std::size_t i = 0; i < rates.size(); ++i) {
    for (std::size_t at = 1 + i; !rates[i].is_logit && at < ratios.size(); at += stride) ratios[at] = means[at];
  }
}

}  // namespace shoal
