#pragma once

#include <string>

#include "api/membership.h"

namespace shoal {

inline bool uses_gpus(const TrainOptions& options) { return options.device == "cuda"; }

/// Throws, with the option's name, for anything that the chosen device cannot run.
void check_device_options(const TrainOptions& options);

/// What a front end knows of a run's GPUs.
struct DeviceSetup {
  /// The number of the first worker's GPU, if a search or a launcher has chosen it. Each rank is then a host of its
  /// own.
  std::optional<std::size_t> first;
  bool may_fork = false;  ///< Whether even a single worker may be forked, as it is to run users' code.
};

/// The GPUs on which the workers of this process train, one for each.
struct Devices {
  /// Throws an `InputError` that says what is missing unless there are enough.
  Devices(const TrainOptions& options, const DeviceSetup& setup, const Membership& membership);

  std::size_t first = 0;
  std::string name;
  /// Whether even a single worker must be a process of its own, because more may have to be forked later.
  bool needs_forks = false;
};

}  // namespace shoal
