#pragma once

#include "base/arena.h"
#include "train/batches.h"

namespace shoal {

/// Passes the rows of one segment from the supervisor to the replicas, in shared memory. Workers inherit all other
/// training rows when they are forked, but those of a stream come later.
class StagedRows {
 public:
  StagedRows(Arena& arena, std::size_t batch_size)
      : arena_(arena), batch_size_(batch_size), shared_(arena.make<Shared>()) {}

  /// Copies the rows for the next segment, and returns the number of their batches. The last may be short.
  std::uint64_t stage(const Rows& rows) const;
  /// Returns a replica's even share of each of those batches.
  std::unique_ptr<Batches> batches(const Segment& segment, std::size_t replica, std::size_t replicas) const;

 private:
  class Slices;

  /// The arrays of a `Rows` that training needs.
  struct Shared {
    RowShape shape;
    std::size_t rows = 0;
    SharedBuffer<float> labels;
    SharedBuffer<float> dense;
    SharedBuffer<float> weights;
    SharedBuffer<std::uint64_t> keys;
    SharedBuffer<KeyRange> lists;
    SharedBuffer<std::uint64_t> list_keys;
  };

  Arena& arena_;
  std::size_t batch_size_;
  Shared& shared_;
};

}  // namespace shoal
