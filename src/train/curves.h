#pragma once

#include "train/metrics.h"
#include "train/report_json.h"

namespace shoal {

/// Points of the "roc" and "calibration" curves, for drawing. Null unless both labels occur. Only logits are
/// calibrated.
Json curves_of(const Histogram& histogram, Scale scale);

}  // namespace shoal
