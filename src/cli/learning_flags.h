#pragma once

#include "cli/flags.h"
#include "shoal/options.h"

// The flags of `shoal train` that say what is learned, and how.

namespace shoal::cli {

void add_model_options(Flags& flags, TrainOptions& options);
void add_table_options(Flags& flags, TrainOptions& options);
void add_training_options(Flags& flags, TrainOptions& options);

/// After parsing. Throws if a flag was given that has no effect, even with its default value.
void resolve_flags(const CLI::App& command, TrainOptions& options);

}  // namespace shoal::cli
