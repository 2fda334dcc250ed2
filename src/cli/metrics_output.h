#pragma once

#include "train/report_json.h"

namespace shoal::cli {

/// Returns a metric with four decimals, or "undefined".
std::string format_figure(const Json& figure);

/// Returns what `shoal evaluate` prints. `by` is the column that the report is broken down by.
std::string describe_analysis(const Json& report, const std::string& by);

}  // namespace shoal::cli
