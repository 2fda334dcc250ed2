#pragma once

#include "cli/flags.h"
#include "shoal/options.h"

// The flags that say which data to read, and how.

namespace shoal::cli {

void add_data(Flags& flags, Names& data);
void add_text_options(Flags& flags, TextOptions& options);
void add_memory_limit(Flags& flags, std::optional<std::uint64_t>& limit);
void add_pipe_timeout(Flags& flags, double& seconds);
void add_preprocessing(Flags& flags, ColumnOptions& options);
void add_column_options(Flags& flags, ColumnOptions& options);

}  // namespace shoal::cli
