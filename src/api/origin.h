#pragma once

#include "model/frozen_model.h"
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

/// Loads the built-in model that `warm_start` names, and gives `options` its shape. An FM can become an FNN.
std::shared_ptr<const FrozenModel> open_warm_start(TrainOptions& options);

/// Reads those that are in files.
void load_vectors(std::vector<VectorOptions>& all, const Context& context);

/// That model as the start of a run. It has the optimizers' state too, if the model's run folder has a checkpoint of it
/// for the same rules.
Snapshot warm_snapshot(const std::shared_ptr<const FrozenModel>& model, const TrainOptions& options, bool suits_rates,
                       const Context& context);

}  // namespace shoal
