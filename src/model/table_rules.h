#pragma once

#include <cstdint>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>

#include "shoal/options.h"

namespace shoal {

/// The options that decided which ids got rows in a model's table. Prediction does not use them, but a warm start does.
struct TableRules {
  static TableRules of(const TrainOptions& options);
  /// It takes the keys that it knows, which are also those among the settings in a run's record.
  static TableRules from_json(const nlohmann::ordered_json& json);
  /// An object without the members that have their defaults.
  nlohmann::ordered_json to_json() const;

  bool operator==(const TableRules&) const = default;

  int min_count = 1;
  int admit_after = 1;
  std::optional<std::int64_t> cap{};
  std::string evict = "age";
};

}  // namespace shoal
