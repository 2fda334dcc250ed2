#include "prepare/earlier_statistics.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>

#include "base/hash.h"
#include "base/text.h"

namespace shoal {

void start_from(const TargetStatistics& earlier, const Schema& schema, TargetStatistics& statistics) {
  statistics.rates = earlier.rates;
  statistics.inherited = hash_bytes(earlier.to_json().dump());
  if (earlier.sketch.hasher(schema)) statistics.sketch.columns = earlier.sketch.columns;
  std::map<std::string, std::vector<float>> edges;
  for (const TargetStatistic& statistic : earlier.all) {
    for (const TargetStatistic::Member& member : statistic.members) edges[member.name] = member.edges;
  }
  for (TargetStatistic& statistic : statistics.all) {
    for (TargetStatistic::Member& member : statistic.members) {
      if (member.is_dense) member.edges = edges[member.name];
    }
  }
}

bool may_add_to(const TargetStatistics& earlier, const RowSketch& sketch, const Context& context) {
  constexpr const char* kOutcome =
      "So that no row sees its own label, the statistics are counted anew, from these rows alone.";
  if (sketch.columns != earlier.sketch.columns) {
    inform(context,
           fmt::format("note     without all of the model's columns, a warm start cannot tell whether these rows were "
                       "counted. {}",
                       kOutcome));
    return false;
  }
  const auto [with_zero, others] = sketch.shares_repeated_from(earlier.sketch);
  if (with_zero == 0 && others == 0) {
    inform(context, "warm     adds to the statistics of " + counted(earlier.counted_rows, "earlier row"));
    return true;
  }
  const char* which = with_zero == 0 ? "the rows without a label of 0"
                      : others == 0  ? "the rows with a label of 0"
                                     : "these rows";
  inform(context,
         fmt::format("note     the model has counted about {:.0f}% of {}. {} To keep the model's totals, train on new "
                     "rows only.",
                     100 * std::max(with_zero, others), which, kOutcome));
  return false;
}

void finish_from(const TargetStatistics& earlier, bool include_earlier, TargetStatistics& statistics) {
  if (include_earlier) {
    earlier.throw_if_changed();
    statistics.counted_rows += earlier.counted_rows;
    statistics.sketch.add(earlier.sketch.hashes);
    statistics.sketch.finish();
  }
  for (TargetStatistic& statistic : statistics.all) {
    const TargetStatistic* before = earlier.find_same(statistic);
    for (std::size_t i = 0; before != nullptr && i < statistic.scaling.size(); ++i) {
      if (before->scaling[i].factor == 0) continue;
      statistic.scaling[i].factor = before->scaling[i].factor;
      // Totals of more or fewer rows shift the inputs. Their own mean puts them back where the network has met them.
      if (include_earlier) statistic.scaling[i].mean = before->scaling[i].mean;
    }
  }
}

}  // namespace shoal
