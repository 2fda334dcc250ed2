#pragma once

#include "cli/arguments.h"
#include "cli/flags.h"

namespace shoal::cli {

/// Declares the flags that `tune` has besides those of `train`.
void add_search_flags(Flags& flags, TuneCommand& command);

/// Checks and completes the command after parsing. `common` is what the flags of `train` have set.
void resolve_search(TuneCommand& command, const TrainCommand& common, const CLI::App& train, const Names& arguments);

}  // namespace shoal::cli
