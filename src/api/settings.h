#pragma once

#include "options/settings.h"

// These functions make the checks of a run's options that involve several of them, and fill in their defaults.

namespace shoal {

/// Throws an `InputError` if an option is wrong, and otherwise returns the options with their defaults filled in.
/// If the model is `auto`, the result names the model that `auto` trains, or leaves the name for a warm start to set.
TrainOptions resolve_options(TrainOptions options, bool has_valid_source);
/// Checks the optimizers' settings, and fills in their defaults.
void resolve_optimizers(TrainOptions& options);

}  // namespace shoal
