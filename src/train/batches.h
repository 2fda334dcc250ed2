#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "prepare/host_rows.h"
#include "prepare/order.h"
#include "shoal/options.h"
#include "train/executor.h"

namespace shoal {

/// The rows of one batch that one replica trains on.
struct BatchSlice {
  Rows rows;
  std::vector<std::uint32_t> places;  ///< The position of each row in the whole batch.
  std::size_t batch_rows = 0;
  std::uint64_t steps_taken = 0;  ///< The steps that the run took before this batch.
};

/// The training rows that this host holds, and which of the run's rows they are.
struct LocalRows {
  const RowStore& rows;
  RowShard share;
  std::uint64_t total = 0;  ///< The number of training rows on all hosts.
  /// For rows on disk, the most blocks to prefetch beyond those that the shuffle is drawing on.
  std::uint64_t blocks_ahead = EpochOrder::kWindowRows / EpochOrder::kBlockRows;
};

/// Yields one replica's slice of each batch in a segment of training steps.
class Batches {
 public:
  virtual ~Batches() = default;
  /// Fills in the next slice. Returns false at the end of the segment.
  virtual bool next(BatchSlice& slice) = 0;
};

/// Returns batches of which every replica has a slice: its even share of the batch's rows that its host holds.
std::unique_ptr<Batches> divided_batches(const LocalRows& own, const LoopOptions& options, const Segment& segment,
                                         std::size_t replica, std::size_t replicas);

/// Prefetches the blocks that become due during a batch or, if the batch `is_first`, all that are due.
void read_ahead(const LocalRows& own, const RowShard& share, const EpochOrder& order, Range batch, bool is_first);

}  // namespace shoal
