#pragma once

#include <vector>

#include "api/flag_values.h"
#include "prepare/training_data.h"

namespace shoal {

/// Trains briefly with each of the `candidates` added to `options`, and returns the one that validates best. Where
/// trials cannot tell, that is the first. All hosts call it, but only the first trains and gets the right answer.
///
/// A trial has one thread and a sample that the data alone decides, so the choice does not depend on the workers.
AutoChoice choose_by_trials(const std::vector<FlagValues>& candidates, const SplitData& split,
                            const TrainingSources& sources, const TrainOptions& options, const PassContext& passes);

}  // namespace shoal
