#pragma once

#include <memory>
#include <vector>

#include "state/snapshot.h"

// A warm start begins from the weights that a model stores, and counts its steps anew. These functions make that
// possible with the optimizers' state from a checkpoint of a run with a moving average or decay.

namespace shoal {

/// Replaces each tensor's weights with their moving average, and drops the offsets, which are its last vector.
void take_average(std::vector<SavedTensor>& layers);

/// Makes the rows of `tables` end after the optimizers' state, and start with the weights that they have in `model`.
/// The tables are from a checkpoint of that model, whose optimizers followed the rules of `options`.
void keep_optimizer_values(std::vector<SavedTable>& tables, const std::shared_ptr<const FrozenModel>& model,
                           const TrainOptions& options);

}  // namespace shoal
