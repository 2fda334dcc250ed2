#pragma once

#include <nlohmann/json.hpp>
#include <optional>
#include <string>

#include "metrics/metric_keys.h"
#include "shoal/options.h"
#include "shoal/results.h"

// These functions turn results into JSON. The keys are public: the command prints them, and run folders store them.

namespace shoal {

using Json = nlohmann::ordered_json;

Json to_json(const Metrics& metrics);
Json to_json(const Analysis& analysis);
Json to_json(const EpochRecord& record);
Json to_json(const Validation& validation);
Json to_json(const Publication& publication);
/// Without `timings`, equal runs give equal text.
Json to_json(const TrainReport& report, bool timings);
Json to_json(const DataReport& report);
Json to_json(const Resize& resize);
Json to_json(const AutoChoice& choice);
AutoChoice auto_choice_from_json(const Json& json);

template <typename T>
Json each_to_json(const std::vector<T>& values) {
  Json array = Json::array();
  for (const T& value : values) array.push_back(to_json(value));
  return array;
}

/// Returns indented JSON with a final line feed. Bytes that are not UTF-8, as paths may hold, are replaced.
std::string to_text(const Json& json);

}  // namespace shoal
