#pragma once

#include "train/report_json.h"

namespace shoal::cli {

/// Returns a metric with four decimals, or "undefined".
std::string format_figure(const Json& figure);

/// Returns what `shoal evaluate` prints. `by` is the column that the report is broken down by.
std::string describe_analysis(const Json& report, const std::string& by);
/// Returns an empty line and then a line for each metric's interval. A metric with too few rows has no line, and if
/// none has one, the text is empty.
std::string describe_intervals(const std::vector<Estimate>& intervals);
/// Returns the table of a comparison with the model in the folder `other`, after an empty line, or else nothing.
std::string describe_differences(const std::vector<Difference>& differences, const std::string& other);

}  // namespace shoal::cli
