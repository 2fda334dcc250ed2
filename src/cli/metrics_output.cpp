#include "cli/metrics_output.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "base/text.h"

namespace shoal::cli {
namespace {

using Line = std::vector<std::string>;

bool is_defined(const Json& figure) { return figure.is_number() && !std::isnan(figure.get<double>()); }

/// The first column is on the left, and the others on the right.
std::string aligned(const std::vector<Line>& lines) {
  std::vector<std::size_t> widths(lines[0].size());
  for (const Line& line : lines) {
    for (std::size_t i = 0; i < line.size(); ++i) widths[i] = std::max(widths[i], line[i].size());
  }
  std::string text;
  for (const Line& line : lines) {
    text += fmt::format("{:<{}}", line[0], widths[0]);
    for (std::size_t i = 1; i < line.size(); ++i) text += fmt::format("  {:>{}}", line[i], widths[i]);
    text += '\n';
  }
  return text;
}

/// A line for each record: its `name` and then its `keys`, with `absent` for those that it has no figure for.
std::string table_of(const Json& records, const std::string& title, const char* name, const Line& keys,
                     const char* absent = "undefined") {
  std::vector<Line> lines = {{printable(title)}};
  lines[0].insert(lines[0].end(), keys.begin(), keys.end());
  for (const Json& record : records) {
    const std::string own = record[name];
    Line& line = lines.emplace_back(1, own.empty() ? "(missing)" : printable(own));
    for (const std::string& key : keys) {
      const Json figure = record.value(key, Json());
      line.push_back(key == "rows" ? with_commas(figure) : is_defined(figure) ? format_figure(figure) : absent);
    }
  }
  return aligned(lines).insert(0, 1, '\n');
}

/// Returns the keys of the metrics that apply to any of the labels that have these `records`.
Line keys_for(const Json& records) {
  const auto any_has = [&](const char* key) {
    return std::any_of(records.begin(), records.end(),
                       [&](const Json& record) { return is_defined(record.value(key, Json())); });
  };
  // A binary label's AUC is shown even if it is undefined.
  const auto is_binary = [](const Json& record) { return main_metric(record) == "auc"; };
  Line keys = {"rows"};
  if (std::any_of(records.begin(), records.end(), is_binary)) keys.emplace_back("auc");
  if (any_has("logloss")) keys.emplace_back("logloss");
  for (const MetricKey& metric : kOtherMetrics) {
    if (any_has(metric.name)) keys.emplace_back(metric.name);
  }
  return keys;
}

/// Returns a table with a line for each of several labels, and then any tables of their metrics by value.
std::string describe_tasks(const Json& report, const std::string& by) {
  Json tasks = Json::array();
  for (const auto& [label, metrics] : report["tasks"].items()) tasks.emplace_back(metrics)["label"] = label;
  std::string text = table_of(tasks, "label", "label", keys_for(tasks), "-");
  if (!report.contains("by")) return text;
  for (const Json& task : tasks) {
    const std::string label = task["label"];
    Json values = Json::array();
    for (const Json& each : report["by"]) values.emplace_back(each["tasks"][label])["value"] = each["value"];
    text += table_of(values, fmt::format("{} by {}", label, by), "value", keys_for(Json::array({task})));
  }
  return text;
}

std::string title_of(const Estimate& estimate) {
  return estimate.label.empty() ? estimate.metric : fmt::format("{} of {}", estimate.metric, printable(estimate.label));
}

}  // namespace

std::string format_figure(const Json& figure) {
  return is_defined(figure) ? fmt::format("{:.4f}", figure.get<double>()) : "undefined";
}

std::string describe_analysis(const Json& report, const std::string& by) {
  const bool has_tasks = report.contains("tasks");
  Line keys = has_tasks ? Line{"rows", "loss"} : keys_for(Json::array({report}));
  if (has_tasks && report.contains("ndcg")) keys.emplace_back("ndcg");
  const bool is_binary = std::ranges::count(keys, "auc") > 0;
  std::string text;
  for (const std::string& key : keys)
    text += fmt::format("{:<19} {}\n", key, key == "rows" ? with_commas(report[key]) : format_figure(report[key]));
  if (has_tasks) text += describe_tasks(report, by);
  if (report.contains("by") && !has_tasks) text += table_of(report["by"], by, "value", keys);
  if (report.contains("importance"))
    text += table_of(report["importance"], "shuffled", "column",
                     is_binary ? Line{"auc_drop", "loss_rise"} : Line{"loss_rise"});
  return text;
}

std::string describe_intervals(const std::vector<Estimate>& intervals) {
  std::vector<Line> lines;
  for (const Estimate& each : intervals) {
    if (!std::isnan(each.low))
      lines.push_back({"95% interval for " + title_of(each), fmt::format("{:.4f} to {:.4f}", each.low, each.high)});
  }
  return lines.empty() ? "" : "\n" + aligned(lines);
}

std::string describe_differences(const std::vector<Difference>& differences, const std::string& other) {
  constexpr std::array kVerdicts = {"too few rows to tell", "no more than noise", "better, beyond noise",
                                    "worse, beyond noise"};
  std::vector<Line> lines = {{"against " + printable(other), "this", "that", "difference", "95% interval", "verdict"}};
  for (const Difference& each : differences) {
    lines.push_back({title_of(each), format_figure(each.other + each.value), format_figure(each.other),
                     fmt::format("{:+.5f}", each.value),
                     std::isnan(each.low) ? "-" : fmt::format("{:+.5f} to {:+.5f}", each.low, each.high),
                     kVerdicts[static_cast<std::size_t>(each.verdict)]});
  }
  return differences.empty() ? "" : "\n" + aligned(lines);
}

}  // namespace shoal::cli
