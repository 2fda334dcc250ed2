#pragma once

#include <cstddef>
#include <cstdint>

#include "shoal/options.h"

namespace shoal {

/// The numbers of workers and threads that a call uses on this host, given the options and the usable cores.
struct Placement {
  /// Checks `resources`. By default a thread is used only if it gets enough of a batch of `batch_rows`.
  Placement(const Resources& resources, std::size_t usable_cores, std::size_t batch_rows = SIZE_MAX);

  std::size_t replicas() const { return workers * threads; }
  bool fits() const { return replicas() <= cores; }

  std::size_t cores;
  std::size_t workers;
  std::size_t threads;  ///< The threads of each worker.
  std::size_t readers;  ///< The threads that parse and prepare rows.
};

}  // namespace shoal
