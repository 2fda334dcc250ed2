#pragma once

#include <optional>

#include "prepare/training_data.h"
#include "shoal/shoal.h"
#include "train/report_json.h"

namespace shoal {

/// The inputs and outputs of a run that the command and searches need beyond the public `train`.
struct TrainExtras {         // NOLINT(bugprone-exception-escape): JSON's destructor allocates
  bool only_rank_0 = false;  ///< Whether the other ranks get no result, which spares them the model's transfer.
  /// Rows from `prepare_files`, to use in place of reading the files again.
  std::shared_ptr<const TrainingData> data;
  std::optional<std::size_t> most_cores;
  std::optional<std::size_t> first_device{};  ///< It is as in `DeviceSetup`.
  Json profile;                               ///< Gets the run's profile, if the run is profiled.
};

std::optional<TrainResult> train_files(const TrainOptions& options, const std::vector<Callback*>& callbacks,
                                       const Context& context, TrainExtras& extras);

/// Reads and prepares rows once, for any number of runs with the same `data_key`.
TrainingData prepare_files(const TrainOptions& options, const Context& context);

}  // namespace shoal
