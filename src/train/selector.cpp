#include "train/selector.h"

#include <fmt/format.h>

#include "base/checks.h"
#include "metrics/metric_keys.h"
#include "metrics/metrics.h"

namespace shoal {

Selector::Selector(std::string_view key, const Heads& heads) {
  if (key.empty()) return;
  std::vector<std::string> keys;
  std::vector<decltype(merit_)> merits;
  for (const MetricKey& metric : kMetricKeys) {
    if (metric.mode.empty()) continue;
    const bool is_logloss = metric.member == nullptr;
    const auto merit = [metric, is_logloss](const Metrics& metrics) {
      std::optional<double> value = metric.value_in(metrics);
      // Where there is no log loss, the name stands for the loss that there is.
      if (is_logloss && !value) value = metrics.loss;
      return value && metric.mode == "min" ? -*value : value;
    };
    if (heads.size() == 1 || is_logloss || metric.member == &Metrics::loss || metric.member == &Metrics::ndcg) {
      keys.emplace_back(metric.name);
      merits.emplace_back(merit);
    }
    for (std::size_t i = 0; heads.size() > 1 && i < heads.size(); ++i) {
      keys.push_back(fmt::format("{}_{}", metric.name, heads[i].label));
      merits.emplace_back([i, merit](const Metrics& metrics) { return merit(metrics.tasks.at(i)); });
    }
  }
  merit_ = merits[require_choice("--select", without_validation_prefix(key), keys)];
}

bool Selector::is_better(const Metrics& candidate, const Metrics& best) const {
  if (!merit_ || merit_(candidate) == merit_(best)) return shoal::is_better(candidate, best);
  return merit_(candidate) > merit_(best);
}

}  // namespace shoal
