#include "report/evaluation_section.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/text.h"
#include "metrics/metric_keys.h"
#include "prepare/ranking_options.h"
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

std::string remark_on_metrics(const Json& evaluation) {
  const int top = evaluation.value("top", kUsualRetrievalTop);
  if (part_of(evaluation, "recall").is_number()) {
    return fmt::format("These are of each user's top {} items, {} those already seen. Rows of weight 0 are left out.",
                       top, evaluation.at("excludes") == true ? "without" : "with");
  }
  const std::string ranking = evaluation.contains("top") ? fmt::format(" Groups are ranked to their top {}.", top) : "";
  return "± gives a 95% interval." + ranking;
}

std::string metrics_card(const Json& evaluation) {
  std::vector<std::pair<std::string, Json>> labels;
  for (const auto& [label, metrics] : part_of(evaluation, "tasks").items()) labels.emplace_back(label, metrics);
  labels.emplace_back(labels.empty() ? "Value" : "All labels", evaluation);
  std::vector<std::vector<std::string>> rows = {{"Metric"}, {"rows"}};
  for (const auto& [label, metrics] : labels) {
    rows[0].push_back(label);
    rows[1].push_back(with_commas(metrics.at("rows")));
  }
  for (const MetricKey& metric : kMetricKeys) {
    std::vector<std::string> cells = {metric.name};
    for (const auto& [label, metrics] : labels) cells.push_back(estimate_of(metrics, metric.name));
    if (std::cmp_less(std::ranges::count(cells, ""), labels.size())) rows.push_back(cells);
  }
  return card("Metrics", table(rows), remark_on_metrics(evaluation));
}

/// Draws the columns with the greatest figure under `key`, if they have one. `effect` says what that figure is.
std::string importance_card(const Json& columns, const char* key, const char* title, const char* effect) {
  constexpr std::size_t kMostColumns = 15;
  if (columns.empty() || !columns[0].at(key).is_number()) return {};
  std::vector<std::pair<std::string, double>> bars;
  for (const Json& column : columns) bars.emplace_back(column.at("column"), column.at(key));
  std::ranges::stable_sort(bars, std::greater(), [](const auto& bar) { return bar.second; });
  bars.resize(std::min(bars.size(), kMostColumns));
  const std::string left_out =
      columns.size() > kMostColumns ? fmt::format(" The other {} matter less.", columns.size() - kMostColumns) : "";
  return card(title, draw_value_bars(bars),
              fmt::format("How much the {} when a column is shuffled among the rows.{}", effect, left_out));
}

}  // namespace

std::string evaluation_section(const Json& evaluation) {
  if (evaluation.is_null()) return {};
  const Json& columns = part_of(evaluation, "importance");
  return section(
      "On " + name_of_data(evaluation.at("data")),
      wide_grid(metrics_card(evaluation) + importance_card(columns, "auc_drop", "Importance for AUC", "AUC drops") +
                importance_card(columns, "loss_rise", "Importance for the loss", "loss rises")));
}

}  // namespace shoal::html
