#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>

namespace shoal {

/// What keeping the model in step has taken since the workers started.
template <typename Count>
struct Counters {
  Count dense_bytes = 0;   ///< Over sockets, for layers. Each byte is counted once, by the worker or the sending host.
  Count sparse_bytes = 0;  ///< The same for tables.
  Count ids = 0;           ///< Those whose gradients travelled.
  Count reads = 0;         ///< Of an asynchronous part.
  Count staleness = 0;     ///< Summed over those reads.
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

/// The counters of one host, in shared memory.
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
