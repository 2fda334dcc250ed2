#pragma once

#include "state/parameter_store.h"

// Which optimizer each part of a built-in model gets, and what its table starts from.

namespace shoal {

/// Checks the options that name parts of the model.
void check_parts(const TrainOptions& options);
/// Whether the options leave the rates of the table to `suit_rates`.
bool leaves_rates_open(const TrainOptions& options);
/// Gives the wide part the table's optimizer and, if the rates `are_open`, both a rate for so many fields.
void suit_rates(TrainOptions& options, std::size_t fields, bool are_open);

OptimizerStack layer_optimizers(const Network& network, const TrainOptions& options);
TableSpec table_spec(const Network& network, const TrainOptions& options);

/// `start` as the start of a run, with the vectors that the options import.
Snapshot with_vectors(const std::shared_ptr<const FrozenModel>& start, const TrainOptions& options);

/// Adds the ids of those vectors.
void add_imported_ids(const Schema& schema, const TrainOptions& options, Dictionary& ids);

}  // namespace shoal
