#pragma once

#include "report/chart.h"
#include "train/report_json.h"

// These functions make the parts of a page that show one run.

namespace shoal::html {

/// Returns the value under `key`, or null if there is none.
const Json& part_of(const Json& object, const std::string& key);
/// Returns a point for each record that has both numbers. Without `x`, records are counted from 1.
std::vector<DataPoint> data_points_of(const Json& records, const std::string& x, const std::string& y);

/// Returns the name of the first file, and how many more there are.
std::string name_of_data(const Json& paths);
std::string title_of(const Json& run);
std::string summary_of(const Json& run);
std::string run_tiles(const Json& run);
/// Returns a table of several labels with their metrics, and one of the classes of each multi-class label.
std::string label_tables(const Json& run);
/// Returns the flags that `auto` chose and its trials, or nothing for another model.
std::string auto_choice(const Json& run);
std::string learning_charts(const Json& run);
std::string speed_charts(const Json& run);
std::string run_settings(const Json& run);

}  // namespace shoal::html
