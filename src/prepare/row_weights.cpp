#include "prepare/row_weights.h"

#include <fmt/format.h>

#include <numeric>

#include "data/names.h"

namespace shoal {

bool has_weights(const Source& source, const Schema& schema, const Context& context) {
  const std::vector<std::string> weight = schema.names(Role::kWeight);
  if (weight.empty()) return false;
  const Sample sample = source.sample(schema.revision, schema.names());
  const NameIndex names(sample.names);
  const auto has = [&](const std::string& name) { return names.find(name).has_value(); };
  // Labelled rows that are matched by position have all the columns of the training data.
  const bool is_by_position = !sample.named || (!schema.named && std::ranges::none_of(schema.names(Role::kLabel), has));
  if (is_by_position || has(weight[0])) return true;
  inform(context, fmt::format("note     {} lacks the weight column {}, so each of its rows counts once.", source.name(),
                              in_quotes(weight[0])));
  return false;
}

bool normalize_weights(RowStore& rows, const PassContext& passes) {
  if (!rows.shape().weighted) return true;
  double own = 0;
  scan(rows, passes, [&](const Rows& piece, std::size_t /*first*/) {
    return [&own, sum = std::accumulate(piece.weights.begin(), piece.weights.end(), 0.0)] { own += sum; };
  });
  const std::vector<double> totals = passes.hosts.sum(std::vector{own, static_cast<double>(rows.size())});
  if (totals[0] == 0) return totals[1] == 0;
  rewrite(rows, passes, [mean = totals[0] / totals[1]](Rows& piece) {
    for (float& weight : piece.weights) weight = static_cast<float>(weight / mean);
  });
  return true;
}

}  // namespace shoal
