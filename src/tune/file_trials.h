#pragma once

#include "shoal/options.h"
#include "tune/search.h"

namespace shoal {

/// Runs a search whose trials train built-in models on files. `options` are those of each trial.
void tune_files(Search& search, std::vector<TrainOptions> options, std::size_t cpus, const Context& context);

/// Turns a run's JSON report into an outcome for `Search::end`.
Json outcome_of(const Json& report);

}  // namespace shoal
