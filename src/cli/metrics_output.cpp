#include "cli/metrics_output.h"

#include <fmt/format.h>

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

/// A line for each record: its `name` and then its `keys`.
std::string table_of(const Json& records, const std::string& title, const char* name, const Line& keys) {
  std::vector<Line> lines = {{printable(title)}};
  lines[0].insert(lines[0].end(), keys.begin(), keys.end());
  for (const Json& record : records) {
    const std::string own = record[name];
    Line& line = lines.emplace_back(1, own.empty() ? "(missing)" : printable(own));
    for (const std::string& key : keys)
      line.push_back(key == "rows" ? with_commas(record[key]) : format_figure(record[key]));
  }
  return aligned(lines).insert(0, 1, '\n');
}

}  // namespace

std::string format_figure(const Json& figure) {
  return is_defined(figure) ? fmt::format("{:.4f}", figure.get<double>()) : "undefined";
}

std::string describe_analysis(const Json& report, const std::string& by) {
  const bool is_binary = is_defined(report["logloss"]);
  Line keys = is_binary ? Line{"rows", "auc", "logloss"} : Line{"rows"};
  for (const auto& [key, member] : kOtherMetrics) {
    if (is_defined(report[key])) keys.emplace_back(key);
  }
  std::string text;
  for (const std::string& key : keys)
    text += fmt::format("{:<19} {}\n", key, key == "rows" ? with_commas(report[key]) : format_figure(report[key]));
  if (report.contains("by")) text += table_of(report["by"], by, "value", keys);
  if (report.contains("importance"))
    text += table_of(report["importance"], "shuffled", "column",
                     is_binary ? Line{"auc_drop", "loss_rise"} : Line{"loss_rise"});
  return text;
}

}  // namespace shoal::cli
