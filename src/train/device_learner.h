#pragma once

#include "train/builtin_learner.h"

namespace shoal {

/// Says which GPU a worker trains on, and how it reaches the others.
struct DevicePlacement {
  std::size_t number = 0;
  std::size_t usual_rows = 0;  ///< The worker has about so many rows of a batch.
  std::function<void()> poll;  ///< It is called while the worker waits for the GPU, and throws if the run is over.
  const AllGather* workers = nullptr;  ///< This is null if the worker is alone.
};

/// Makes a learner that trains a built-in model on a GPU. It starts from the host's copy of the model in `exchange`,
/// and brings that up to date whenever it is told to synchronize. So snapshots, checkpoints and saved models come from
/// the same memory as they do on the CPU. Each of the worker's threads must have a shard of each table there.
std::unique_ptr<Learner> make_device_learner(Exchange& exchange, std::size_t replica, const FrozenModel& model,
                                             const LearnerSettings& settings, const DevicePlacement& placement);

}  // namespace shoal
