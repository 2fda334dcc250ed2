#pragma once

#include "train/metrics.h"
#include "train/report_json.h"

namespace shoal {

/// Returns points of the "roc" and "calibration" curves, for drawing, or null unless both labels occur. Only logits
/// have a calibration curve.
Json curves_of(const Histogram& histogram, Scale scale);

}  // namespace shoal
