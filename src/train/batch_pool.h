#pragma once

#include <atomic>
#include <memory>
#include <optional>

#include "server/endpoints.h"
#include "train/batches.h"

namespace shoal {

/// Hands out whole batches to whichever worker is idle, for fully asynchronous training. Each host makes batches of its
/// own rows, which were distributed in whole batches. A worker whose host has none left fetches them from the other
/// hosts. The object must not move.
class BatchPool {
 public:
  BatchPool(const ReplicaGroup& group, const NetworkAccess& access, const LocalRows& own, const LoopOptions& options);
  BatchPool(const BatchPool&) = delete;
  BatchPool& operator=(const BatchPool&) = delete;

  /// Makes a segment's batches available. The supervisor calls it before the replicas start on the segment.
  void open(const Segment& segment) const;
  /// Returns a client for the other hosts' batches, or null on one host. A replica keeps it from segment to segment.
  std::unique_ptr<Client> client_for(std::size_t replica) const;
  std::unique_ptr<Batches> batches(const Segment& segment, Client* client) const;

 private:
  class ClaimedBatches;

  /// The range of this host's batches that have yet to be claimed, in shared memory.
  struct Shared {
    std::atomic<std::uint64_t> segment = UINT64_MAX;  ///< The steps before the segment that is open.
    std::atomic<std::uint64_t> next = 0;              ///< The next batch, among this host's batches of the epoch.
    std::atomic<std::uint64_t> end = 0;
  };

  bool claim(const Segment& segment, BatchSlice& slice) const;
  /// Answers the other hosts' workers when they ask for a batch.
  void serve_batches() const;

  const ReplicaGroup& group_;
  LocalRows own_;
  LoopOptions options_;
  Shared& shared_;
  std::optional<ServerEndpoints> batch_servers_;
};

}  // namespace shoal
