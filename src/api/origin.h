#pragma once

#include "shoal/options.h"
#include "state/checkpoint.h"

// Where a run starts, if not from nothing.

namespace shoal {

void check_origin(const TrainOptions& options);

/// Whether the run goes on with one that its own folder holds, or may hold.
bool resumes_in_place(const TrainOptions& options);

/// Unset if none is asked for, or if the run's own folder has none yet.
std::optional<Checkpoint> find_checkpoint(const TrainOptions& options, const Context& context);

/// For a model whose rows pass through a user's function.
[[noreturn]] void throw_needs_python(const std::string& model);

/// Reads those that are in files.
void load_vectors(std::vector<VectorOptions>& all, const Context& context);

}  // namespace shoal
