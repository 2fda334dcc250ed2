#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <vector>

#include "prepare/host_rows.h"
#include "prepare/order.h"
#include "server/endpoints.h"
#include "shoal/options.h"
#include "train/executor.h"

// Which rows a replica trains on next.

namespace shoal {

/// A replica's part of a batch.
struct Slice {
  Rows rows;
  std::vector<std::uint32_t> places;  ///< Of each row in the batch.
  std::size_t batch_rows = 0;
  std::uint64_t steps_taken = 0;  ///< Before that batch's.
};

/// The training rows that this host holds.
struct OwnRows {
  const RowStore& rows;
  RowShard share;
  std::uint64_t total = 0;  ///< On all hosts.
  /// If they are on disk, the most blocks to ask for beyond those that the shuffle is drawing on.
  std::uint64_t blocks_ahead = EpochOrder::kWindowRows / EpochOrder::kBlockRows;
};

/// One replica's slices of one segment.
class Batches {
 public:
  virtual ~Batches() = default;
  /// False at the end.
  virtual bool next(Slice& slice) = 0;
};

/// Every replica has a slice of every batch: its even share of those rows of the batch that its host holds.
std::unique_ptr<Batches> divided_batches(const OwnRows& own, const LoopOptions& options, const Segment& segment,
                                         std::size_t replica, std::size_t replicas);

/// Whole batches, for whichever worker is free. Each host makes them of its own rows, whose share has the grain of a
/// batch. A worker whose host has none left fetches them from the other hosts. The object must not move.
class BatchPool {
 public:
  BatchPool(const ReplicaGroup& group, const NetworkAccess& access, const OwnRows& own, const LoopOptions& options);
  BatchPool(const BatchPool&) = delete;
  BatchPool& operator=(const BatchPool&) = delete;

  /// The supervisor calls it before the replicas start on a segment.
  void open(const Segment& segment) const;
  /// A replica keeps it from segment to segment. Null on one host.
  std::unique_ptr<Client> client_for(std::size_t replica) const;
  std::unique_ptr<Batches> batches(const Segment& segment, Client* client) const;

 private:
  class Claims;

  struct Shared {
    std::atomic<std::uint64_t> segment = UINT64_MAX;  ///< The steps before the one that is open.
    std::atomic<std::uint64_t> next = 0;              ///< Among this host's batches of the epoch.
    std::atomic<std::uint64_t> end = 0;
  };

  bool claim(const Segment& segment, Slice& slice) const;
  /// Answers the other hosts' workers.
  void serve_batches() const;

  const ReplicaGroup& group_;
  OwnRows own_;
  LoopOptions options_;
  Shared& shared_;
  std::optional<ServerEndpoints> batch_servers_;
};

}  // namespace shoal
