#include "metrics/metric_keys.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "base/text.h"
#include "metrics/metrics.h"

namespace shoal {

std::optional<double> MetricKey::value_in(const Metrics& metrics) const {
  const std::optional<double> value = member == nullptr          ? metrics.logloss
                                      : member == &Metrics::loss ? loss_of(metrics)
                                                                 : metrics.*member;
  return value && !std::isnan(*value) ? value : std::nullopt;
}

std::string validation_key(std::string_view metric, std::string_view label) {
  return fmt::format("valid_{}{}{}", metric, label.empty() ? "" : "_", label);
}

std::string without_validation_prefix(std::string_view key) {
  const std::string prefix = validation_key("");
  return std::string(key.starts_with(prefix) && key != prefix ? key.substr(prefix.size()) : key);
}

std::vector<std::string> labels_in(const Json& record) {
  constexpr std::string_view kRowsOfLabel = "valid_rows_";
  std::vector<std::string> labels;
  for (const auto& [key, value] : record.items()) {
    if (key.starts_with(kRowsOfLabel)) labels.push_back(key.substr(kRowsOfLabel.size()));
  }
  return labels;
}

std::string main_metric(const Json& record, std::string_view prefix, std::string_view suffix) {
  const auto has = [&](const char* metric) {
    const auto found = record.find(fmt::format("{}{}{}", prefix, metric, suffix));
    return found != record.end() && found->is_number() && !std::isnan(found->get<double>());
  };
  if (has("popularity_recall")) return "recall";
  if (!has("logloss")) return "rmse";
  // A binary label has an accuracy too, but then also an RMSE.
  return has("accuracy") && !has("rmse") ? "accuracy" : "auc";
}

std::vector<std::string> lesser_keys(const Json& record) {
  std::vector<std::string> keys;
  if (main_metric(record, "valid_") == "recall") {
    for (const char* metric : {"logloss", "auc", "popularity_ndcg", "popularity_hit_rate"})
      keys.push_back(validation_key(metric));
  }
  for (const std::string& label : labels_in(record)) {
    std::vector<const char*> metrics = {"rows", "calibration", "normalized_entropy"};
    const std::string main = main_metric(record, "valid_", "_" + label);
    if (main == "auc") metrics.insert(metrics.end(), {"accuracy", "rmse"});
    if (main == "rmse" && record.contains(validation_key(main, label))) metrics.push_back("loss");
    for (const char* metric : metrics) keys.push_back(validation_key(metric, label));
  }
  return keys;
}

std::vector<std::string> reserved_keys(const Json& validation) {
  std::vector<std::string> keys;
  const std::vector<std::string> labels = labels_in(validation);
  for (const MetricKey& metric : std::span(kMetricKeys).first(kMetricKeys.size() - kOtherMetrics.size())) {
    keys.push_back(validation_key(metric.name));
    for (const std::string& label : labels) keys.push_back(validation_key(metric.name, label));
  }
  if (!labels.empty()) {
    for (const auto& [key, value] : validation.items()) keys.push_back(key);
    return keys;
  }
  // With one label that is a single number, a user's "accuracy" or "rmse" takes the place of the engine's.
  if (main_metric(validation, "valid_") == "accuracy") keys.push_back(validation_key("accuracy"));
  for (const MetricKey& metric : kOtherMetrics) {
    const std::string key = validation_key(metric.name);
    if (metric.needs_top && validation.contains(key)) keys.push_back(key);
  }
  return keys;
}

std::string mode_for(std::string_view metric, const std::vector<std::string>& labels) {
  std::size_t suffix = 0;
  for (const std::string& label : labels) {
    if (metric.ends_with("_" + label)) suffix = std::max(suffix, label.size() + 1);
  }
  const std::string name = lower(metric.substr(0, metric.size() - suffix));
  const auto has = [&](const char* word) { return name.find(word) != std::string::npos; };
  const auto suggests = [&](std::string_view mode, std::initializer_list<const char*> other_words) {
    return std::ranges::any_of(other_words, has) ||
           std::ranges::any_of(kMetricKeys, [&](const MetricKey& each) { return each.mode == mode && has(each.name); });
  };
  if (suggests("min", {"mse", "mae", "error", "entropy"})) return "min";
  return suggests("max", {"acc", "f1", "precision", "recall"}) ? "max" : "";
}

}  // namespace shoal
