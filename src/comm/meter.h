#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>

namespace shoal {

/// Counts the network traffic, staleness and evictions of training since the workers started.
template <typename Count>
struct Counters {
  /// Bytes of dense parameters and gradients sent over sockets. Each is counted once, by the worker or the sending
  /// host.
  Count dense_bytes = 0;
  Count sparse_bytes = 0;  ///< Bytes of table rows and gradients, counted in the same way.
  Count ids = 0;           ///< Ids whose gradients were sent.
  Count reads = 0;         ///< Reads of an asynchronous part of the model.
  Count staleness = 0;     ///< The steps that those reads missed, in sum.
  Count most_staleness = 0;
  Count repeats = 0;  ///< Batches that were computed again, because their gradients had become too stale.
  Count evictions = 0;
};

using CounterValues = Counters<std::uint64_t>;

template <typename Count>
void add(const Counters<Count>& more, CounterValues& total) {
  total.dense_bytes += more.dense_bytes;
  total.sparse_bytes += more.sparse_bytes;
  total.ids += more.ids;
  total.reads += more.reads;
  total.staleness += more.staleness;
  total.most_staleness = std::max<std::uint64_t>(total.most_staleness, more.most_staleness);
  total.repeats += more.repeats;
  total.evictions += more.evictions;
}

/// The traffic counters of one host, as atomics in shared memory that all its workers add to.
struct Meter : Counters<std::atomic<std::uint64_t>> {
  void note_staleness(std::uint64_t steps) {
    ++reads;
    staleness += steps;
    std::uint64_t most = most_staleness;
    while (most < steps && !most_staleness.compare_exchange_weak(most, steps)) {
    }
  }
};

}  // namespace shoal
