#pragma once

#include "shoal/options.h"
#include "state/checkpoint.h"

// These functions find what a run starts from: a checkpoint, a warm start or imported vectors.

namespace shoal {

/// Checks that the options for the run folder, resuming and warm starts fit together.
void check_resume_options(const TrainOptions& options);

/// Returns whether the run goes on with one that its own folder holds, or may hold.
bool resumes_in_place(const TrainOptions& options);

/// Returns the checkpoint to resume from, or nothing if none is asked for or the run's own folder has none yet.
std::optional<Checkpoint> find_checkpoint(const TrainOptions& options, const Context& context,
                                          const CheckpointAccess& access = {});

/// Throws the error for a model whose rows pass through a user's Python function.
[[noreturn]] void throw_needs_python(const std::string& model);

/// Reads the imported vectors that are given as files.
void load_vectors(std::vector<VectorOptions>& all, const Context& context);

}  // namespace shoal
