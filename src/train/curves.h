#pragma once

#include "train/report_json.h"
#include "train/task_metrics.h"

namespace shoal {

/// Returns points of the "roc" and "calibration" curves, for drawing, or null unless both classes occur. Only logits
/// have a calibration curve. Several labels have theirs by name, under "tasks".
Json curves_of(const std::vector<TaskHistogram>& tasks);

}  // namespace shoal
