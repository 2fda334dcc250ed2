#include "model/table_rules.h"

#include <nlohmann/json.hpp>

namespace shoal {

TableRules TableRules::of(const TrainOptions& options) {
  return {options.min_count, options.tables.admit_after, options.tables.cap, options.tables.evict};
}

TableRules TableRules::from_json(const nlohmann::ordered_json& json) {
  TableRules rules;
  rules.min_count = json.value("min_count", rules.min_count);
  rules.admit_after = json.value("admit_after", rules.admit_after);
  if (json.contains("table_cap")) rules.cap = json.at("table_cap").get<std::int64_t>();
  rules.evict = json.value("evict", rules.evict);
  return rules;
}

nlohmann::ordered_json TableRules::to_json() const {
  auto json = nlohmann::ordered_json::object();
  if (min_count > 1) json["min_count"] = min_count;
  if (admit_after > 1) json["admit_after"] = admit_after;
  if (cap) json.update({{"table_cap", *cap}, {"evict", evict}});
  return json;
}

}  // namespace shoal
