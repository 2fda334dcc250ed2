#pragma once

#include "cli/arguments.h"
#include "cli/flags.h"

namespace shoal::cli {

void add_search_options(Flags& flags, TuneCommand& command);

/// After parsing. `common` is what the flags of `train` have set.
void resolve_search(TuneCommand& command, const TrainCommand& common, const CLI::App& train, const Names& arguments);

}  // namespace shoal::cli
