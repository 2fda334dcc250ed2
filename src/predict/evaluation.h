#pragma once

#include "predict/baseline.h"
#include "predict/scoring.h"

namespace shoal {

/// Evaluates a model on `source`. It takes `group`, `top`, `by`, `importance`, `intervals` and `memory_limit` from the
/// options. A `baseline` that has scored the same source adds the differences from it, and the intervals.
Analysis analyze_source(const Predictor& model, const Source& source, const PredictOptions& options,
                        std::size_t threads, const Context& context, const Baseline* baseline = nullptr);

}  // namespace shoal
