#pragma once

#include "state/parameter_store.h"

// These functions decide which optimizer each part of a built-in model gets, and what its tables start from.

namespace shoal {

/// Checks the options that name parts of the model.
void check_parts(const TrainOptions& options);
/// Returns whether the options leave the table's learning rates to `scale_learning_rates`.
bool has_default_rates(const TrainOptions& options);
/// Gives the wide part the table's optimizer. If the learning rates `are_default`, it sets both to suit this many
/// fields.
void scale_learning_rates(TrainOptions& options, std::size_t fields, bool are_default);

OptimizerStack layer_optimizers(const Network& network, const TrainOptions& options, std::uint64_t epoch_steps);
/// Returns the specification of each of the network's embedding tables. The steps of an epoch set the pace of averaging
/// and decay, and change neither the format of the rows nor their first weights.
std::vector<TableSpec> table_specs(const Network& network, const TrainOptions& options, std::uint64_t epoch_steps = 1);

/// Returns `start` as the first snapshot of a run, with the vectors that the options import.
Snapshot with_vectors(const std::shared_ptr<const FrozenModel>& start, const TrainOptions& options);

/// Adds the ids of the imported vectors to `ids`.
void add_imported_ids(const Schema& schema, const TrainOptions& options, Dictionary& ids);

}  // namespace shoal
