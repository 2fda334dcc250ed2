#include "report/evaluation_section.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/text.h"
#include "metrics/metric_keys.h"
#include "report/html.h"
#include "report/run_sections.h"

namespace shoal::html {
namespace {

/// Returns a metric with any interval that it has, or an empty string if it is undefined.
std::string estimate_of(const Json& metrics, const char* name) {
  const Json& value = part_of(metrics, name);
  if (!value.is_number() || std::isnan(value.get<double>())) return {};
  const Json& bounds = part_of(part_of(metrics, "intervals"), name);
  if (!bounds.is_array()) return fmt::format("{:.4f}", value.get<double>());
  return fmt::format("{:.4f} ± {:.4f}", value.get<double>(), (bounds[1].get<double>() - bounds[0].get<double>()) / 2);
}

std::string metrics_card(const Json& evaluation) {
  const Json labels = evaluation.contains("tasks") ? evaluation["tasks"] : Json{{"Value", evaluation}};
  std::vector<std::vector<std::string>> rows = {{"Metric"}, {"rows"}};
  for (const auto& [label, metrics] : labels.items()) {
    rows[0].push_back(label);
    rows[1].push_back(with_commas(metrics.at("rows")));
  }
  for (const MetricKey& metric : kMetricKeys) {
    std::vector<std::string> cells = {metric.name};
    for (const Json& metrics : labels) cells.push_back(estimate_of(metrics, metric.name));
    if (std::cmp_less(std::ranges::count(cells, ""), labels.size())) rows.push_back(cells);
  }
  return card("Metrics", table(rows), evaluation.contains("intervals") ? "± gives a 95% interval." : "");
}

std::string importance_card(const Json& columns) {
  constexpr std::size_t kMostColumns = 15;
  if (columns.empty()) return {};
  const bool has_auc = columns[0].at("auc_drop").is_number();
  std::vector<std::pair<std::string, double>> lengths;
  for (std::size_t i = 0; i < std::min(columns.size(), kMostColumns); ++i)
    lengths.emplace_back(columns[i].at("column"), columns[i].at(has_auc ? "auc_drop" : "loss_rise"));
  const std::string left_out =
      columns.size() > kMostColumns ? fmt::format(" The other {} matter less.", columns.size() - kMostColumns) : "";
  return card("Importance of the columns", draw_lengths(lengths),
              fmt::format("How much the {} when a column is shuffled among the rows.{}",
                          has_auc ? "AUC drops" : "loss rises", left_out));
}

}  // namespace

std::string evaluation_section(const Json& evaluation) {
  if (evaluation.is_null()) return {};
  return section("On " + name_of_data(evaluation.at("data")),
                 halves(metrics_card(evaluation) + importance_card(part_of(evaluation, "importance"))));
}

}  // namespace shoal::html
