#pragma once

#include <optional>

#include "shoal/shoal.h"

namespace shoal {

/// As `train`, except that under a launcher only rank 0 gets a result, which spares the others the model's transfer.
std::optional<TrainResult> train_for_rank_0(const TrainOptions& options, const std::vector<Callback*>& callbacks,
                                            const Context& context);

}  // namespace shoal
