#pragma once

#include <array>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>

#include "shoal/options.h"
#include "shoal/results.h"

// These functions turn results into JSON. The keys are public: the command prints them, and run folders store them.

namespace shoal {

using Json = nlohmann::ordered_json;

/// The metrics besides AUC and the losses, by their keys.
constexpr std::array<std::pair<const char*, std::optional<double> Metrics::*>, 8> kOtherMetrics = {{
    {"grouped_auc", &Metrics::grouped_auc},
    {"ndcg", &Metrics::ndcg},
    {"mrr", &Metrics::mrr},
    {"hit_rate", &Metrics::hit_rate},
    {"calibration", &Metrics::calibration},
    {"normalized_entropy", &Metrics::normalized_entropy},
    {"accuracy", &Metrics::accuracy},
    {"rmse", &Metrics::rmse},
}};

Json to_json(const Metrics& metrics);
Json to_json(const Analysis& analysis);
Json to_json(const EpochRecord& record);
Json to_json(const Validation& validation);
/// Without `timings`, equal runs give equal text.
Json to_json(const TrainReport& report, bool timings);
Json to_json(const DataReport& report);
Json to_json(const Resize& resize);

/// Returns the labels that have metrics of their own, such as "valid_auc_click", in the record of an epoch or a
/// validation. With one label, there are none.
std::vector<std::string> labels_in(const Json& record);

template <typename T>
Json each_to_json(const std::vector<T>& values) {
  Json array = Json::array();
  for (const T& value : values) array.push_back(to_json(value));
  return array;
}

/// Returns indented JSON with a final line feed. Bytes that are not UTF-8, as paths may hold, are replaced.
std::string to_text(const Json& json);

}  // namespace shoal
