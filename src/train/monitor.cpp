#include "train/monitor.h"

#include "base/checks.h"
#include "train/metric_keys.h"
#include "train/metrics.h"

namespace shoal {

Monitor::Monitor(const std::string& key, const Heads& heads) {
  if (key.empty()) return;
  std::vector<std::string> keys;
  std::vector<decltype(merit_)> merits;
  for (const MetricKey& metric : kMetricKeys) {
    if (metric.mode.empty()) continue;
    const auto merit = [metric](const Metrics& metrics) {
      const std::optional<double> value = metric.value_in(metrics);
      return value && metric.mode == "min" ? -*value : value;
    };
    if (heads.size() == 1 || metric.member == &Metrics::loss || metric.member == &Metrics::ndcg) {
      keys.push_back(validation_key(metric.name));
      merits.emplace_back(merit);
    }
    for (std::size_t i = 0; heads.size() > 1 && i < heads.size(); ++i) {
      keys.push_back(validation_key(metric.name, heads[i].label));
      merits.emplace_back([i, merit](const Metrics& metrics) { return merit(metrics.tasks.at(i)); });
    }
  }
  merit_ = merits[require_choice("--monitor", key, keys)];
}

bool Monitor::is_better(const Metrics& candidate, const Metrics& best) const {
  if (!merit_ || merit_(candidate) == merit_(best)) return shoal::is_better(candidate, best);
  return merit_(candidate) > merit_(best);
}

}  // namespace shoal
