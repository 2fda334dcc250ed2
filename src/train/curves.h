#pragma once

#include "metrics/task_metrics.h"
#include "train/report_json.h"

namespace shoal {

/// Returns points of the "roc" and "calibration" curves, for drawing, or null unless both classes occur. Only logits
/// have a calibration curve. Several labels have theirs by name, under "tasks".
Json curves_of(const std::vector<TaskHistogram>& tasks);

}  // namespace shoal
