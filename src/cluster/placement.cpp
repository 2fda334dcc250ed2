#include "cluster/placement.h"

#include <algorithm>

#include "base/checks.h"

namespace shoal {

Placement::Placement(const Resources& resources, std::size_t usable_cores, std::size_t batch_rows)
    : cores(usable_cores) {
  constexpr int kMostReplicas = 1024;
  // With fewer rows, a thread spends longer on its copy of the gradients than on its products.
  constexpr std::size_t kLeastRows = 32;
  require_between("--workers", resources.workers, 1, kMostReplicas);
  workers = static_cast<std::size_t>(resources.workers);
  if (resources.threads) {
    require_between("--threads", *resources.threads, 1, kMostReplicas / resources.workers);
    threads = static_cast<std::size_t>(*resources.threads);
  } else {
    threads = std::max<std::size_t>(std::min(cores, batch_rows / kLeastRows) / workers, 1);
  }
  readers = resources.threads ? std::min(replicas(), cores) : cores;
}

}  // namespace shoal
