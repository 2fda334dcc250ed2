#pragma once

#include <array>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "shoal/results.h"

// This file names the engine's metrics, and says what their keys in a record mean. The record of an epoch or a
// validation has keys such as "valid_auc" or, with several labels, "valid_auc_click".

namespace shoal {

using Json = nlohmann::ordered_json;

/// Describes one of the metrics that the engine computes for a label.
struct MetricKey {
  /// Returns the metric, if it is defined. The log loss stands in for the loss of a label that has no other.
  std::optional<double> value_in(const Metrics& metrics) const;

  const char* name;
  std::optional<double> Metrics::*member;  ///< It is null for the log loss, whose member is not optional.
  std::string_view mode;                   ///< The metric is best at its "min" or its "max", or at neither.
  bool needs_top = false;
};

inline constexpr auto kMetricKeys = std::to_array<MetricKey>({
    {"auc", &Metrics::auc, "max"},
    {"logloss", nullptr, "min"},
    {"loss", &Metrics::loss, "min"},
    {"grouped_auc", &Metrics::grouped_auc, "max"},
    {"ndcg", &Metrics::ndcg, "max", true},
    {"mrr", &Metrics::mrr, "max", true},
    {"hit_rate", &Metrics::hit_rate, "max", true},
    {"recall", &Metrics::recall, "max", true},
    {"coverage", &Metrics::coverage, "", true},
    {"popularity_recall", &Metrics::popularity_recall, "", true},
    {"popularity_ndcg", &Metrics::popularity_ndcg, "", true},
    {"popularity_hit_rate", &Metrics::popularity_hit_rate, "", true},
    {"calibration", &Metrics::calibration, ""},
    {"normalized_entropy", &Metrics::normalized_entropy, "min"},
    {"accuracy", &Metrics::accuracy, "max"},
    {"rmse", &Metrics::rmse, "min"},
});
/// These are the metrics besides AUC and the losses.
inline constexpr std::span<const MetricKey> kOtherMetrics = std::span(kMetricKeys).subspan(3);

/// Returns a metric's key in the record of an epoch or a validation. `label` is empty in a run that has only one.
std::string validation_key(std::string_view metric, std::string_view label = {});

/// Returns such a key without its "valid_", and any other text as it is.
std::string without_validation_prefix(std::string_view key);

/// Returns the labels that have metrics of their own in such a record. With one label, there are none.
std::vector<std::string> labels_in(const Json& record);

/// Returns the metric that tells the most of a label: "auc" if it is binary, "accuracy" if it has more classes, and
/// "rmse" otherwise. For retrieval it is "recall". Records do not state tasks, so this goes by which metrics are
/// defined. The label's keys are the names of its metrics between `prefix` and `suffix`.
std::string main_metric(const Json& record, std::string_view prefix = {}, std::string_view suffix = {});

/// Returns the keys of several labels that a printed line has no room for.
std::vector<std::string> lesser_keys(const Json& record);

/// Returns the keys that a user's metrics must not take in the record of a validation.
std::vector<std::string> reserved_keys(const Json& validation);

/// Returns "min" or "max", as the name of a metric suggests, or an empty string. The metric may be a user's own. If it
/// ends in one of `labels`, that part suggests nothing.
std::string mode_for(std::string_view metric, const std::vector<std::string>& labels = {});

}  // namespace shoal
