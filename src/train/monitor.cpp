#include "train/monitor.h"

#include <cmath>

#include "base/checks.h"
#include "train/metrics.h"
#include "train/report_json.h"

namespace shoal {
namespace {

using Merit = std::function<std::optional<double>(const Metrics&)>;

std::optional<double> negated(std::optional<double> value) {
  return value && !std::isnan(*value) ? std::optional(-*value) : std::nullopt;
}

/// Returns the metrics of one label that are best at one end of their range.
std::vector<std::pair<std::string, Merit>> merits_of_label() {
  std::vector<std::pair<std::string, Merit>> merits = {
      {"loss", [](const Metrics& metrics) { return negated(loss_of(metrics)); }},
      {"logloss", [](const Metrics& metrics) { return negated(metrics.logloss); }},
      {"auc", &Metrics::auc}};
  for (const auto& [key, member] : kOtherMetrics) {
    if (member == &Metrics::rmse || member == &Metrics::normalized_entropy) {
      merits.emplace_back(key, [own = member](const Metrics& metrics) { return negated(metrics.*own); });
    } else if (member != &Metrics::calibration) {
      merits.emplace_back(key, member);
    }
  }
  return merits;
}

}  // namespace

Monitor::Monitor(const std::string& key, const Heads& heads) {
  if (key.empty()) return;
  std::vector<std::string> keys;
  std::vector<Merit> merits;
  for (const auto& [name, merit] : merits_of_label()) {
    if (heads.size() == 1 || name == "loss" || name == "ndcg") {
      keys.push_back("valid_" + name);
      merits.push_back(merit);
    }
    for (std::size_t i = 0; heads.size() > 1 && i < heads.size(); ++i) {
      keys.push_back(fmt::format("valid_{}_{}", name, heads[i].label));
      merits.emplace_back([i, own = merit](const Metrics& metrics) { return own(metrics.tasks.at(i)); });
    }
  }
  merit_ = merits[require_choice("--monitor", key, keys)];
}

bool Monitor::is_better(const Metrics& candidate, const Metrics& best) const {
  if (!merit_ || merit_(candidate) == merit_(best)) return shoal::is_better(candidate, best);
  return merit_(candidate) > merit_(best);
}

}  // namespace shoal
