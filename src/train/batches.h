#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "prepare/host_rows.h"
#include "prepare/order.h"
#include "prepare/training_data.h"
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

class StagedRows;

/// The training rows that this host holds, and which of the run's rows they are. An epoch puts the *shuffle units* in
/// an order, and cuts that into batches. A shuffle unit is a row or, under the listwise loss, a whole group.
struct LocalRows {
  static LocalRows of(const TrainingData& data) {
    if (!data.groups) return {data.train, data.share, data.train_rows};
    return {data.train, data.share, data.groups->sizes.size(), &*data.groups};
  }

  std::size_t units_per_batch(const LoopOptions& options) const {
    const auto batch_size = static_cast<std::size_t>(options.batch_size);
    return groups != nullptr ? groups->per_batch(batch_size) : batch_size;
  }
  std::uint64_t epoch_batches(const LoopOptions& options) const { return divide_up(total, units_per_batch(options)); }
  /// Returns the first row of one of this host's shuffle units, which are numbered from 0.
  std::uint64_t first_row(std::uint64_t unit) const { return groups != nullptr ? groups->starts[unit] : unit; }
  /// Makes `batch` the rows at some `positions` of an order of this host's shuffle units alone.
  void gather(const EpochOrder& order, Range positions, Rows& batch) const;

  const RowStore& rows;
  RowShard share;                     ///< It says which shuffle units this host holds.
  std::uint64_t total = 0;            ///< The number of shuffle units on all hosts.
  const RowGroups* groups = nullptr;  ///< It is null if the shuffle units are rows.
  /// For rows on disk, the most blocks to prefetch beyond those that the shuffle is drawing on.
  std::uint64_t blocks_ahead = EpochOrder::kWindowRows / EpochOrder::kBlockRows;
  const StagedRows* staged = nullptr;  ///< If this is set, each segment has these rows in place of an epoch's.
};

/// Yields one replica's slice of each batch in a segment of training steps.
class Batches {
 public:
  virtual ~Batches() = default;
  /// Fills in the next slice. Returns false at the end of the segment.
  virtual bool next(BatchSlice& slice) = 0;
};

/// Picks every `every`-th batch of a segment, from number `first` on.
struct BatchStride {
  std::uint64_t first = 0;
  std::uint64_t every = 1;
};

/// Returns batches of which every replica has a slice: its even share of the batch's rows that its host holds. If
/// the shuffle units are groups, the shares are as even as whole groups allow.
std::unique_ptr<Batches> divided_batches(const LocalRows& own, const LoopOptions& options, const Segment& segment,
                                         std::size_t replica, std::size_t replicas, BatchStride stride = {});

/// Prefetches the blocks that become due during a batch or, if the batch `is_first`, all that are due.
void read_ahead(const LocalRows& own, const RowShard& share, const EpochOrder& order, Range batch, bool is_first);

}  // namespace shoal
