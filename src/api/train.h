#pragma once

#include <optional>

#include "prepare/training_data.h"
#include "shoal/shoal.h"
#include "train/report_json.h"

namespace shoal {

/// What the command has of a run beyond the public API.
struct TrainExtras {                   // NOLINT(bugprone-exception-escape): JSON's destructor allocates
  bool only_rank_0 = false;            ///< Then the other ranks get no result, which spares them the model's transfer.
  const TrainingData* data = nullptr;  ///< From `prepare_files`, in place of reading them again.
  std::optional<std::size_t> most_cores;
  Json profile;  ///< Is filled in.
};

std::optional<TrainResult> train_files(const TrainOptions& options, const std::vector<Callback*>& callbacks,
                                       const Context& context, TrainExtras& extras);

/// For any number of runs with the same `data_key`.
TrainingData prepare_files(TrainOptions options, const Context& context);

}  // namespace shoal
