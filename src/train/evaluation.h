#pragma once

#include "train/scoring.h"

namespace shoal {

/// Evaluates a model on `source`. It takes `group`, `top`, `by`, `importance` and `memory_limit` from the options.
Analysis analyze_source(const Predictor& model, const Source& source, const PredictOptions& options,
                        std::size_t threads, const Context& context);

}  // namespace shoal
