#pragma once

#include "shoal/options.h"

namespace shoal {

/// Refuses the options that do not suit a run that follows a stream, or those for streams in any other run. Then it
/// sets what following implies.
void resolve_stream_options(TrainOptions& options, bool has_valid_source);

/// Gives the table of a run that follows a stream its cap, unless it has one or the user has lifted it. The run starts
/// with so many table rows.
void cap_stream_table(TrainOptions& options, std::uint64_t first_rows);

}  // namespace shoal
