#pragma once

#include <atomic>

#include "base/arena.h"
#include "base/range.h"
#include "kernels/matrix.h"
#include "shoal/error.h"

namespace shoal {

/// What a model gives for each validation row, in shared memory. The first lane to write sets how many values that is.
class Outputs {
 public:
  Outputs(Arena& arena, std::size_t rows)
      : arena_(arena), rows_(rows), first_(arena.make<std::atomic<const kernels::Matrix*>>()) {}

  /// Where a lane writes the outputs of `range`.
  kernels::Matrix rows(Range range, std::size_t width) const {
    if (const kernels::Matrix* none = nullptr; first_.load() == none) {
      // A lane that loses this race has wasted addresses, but no memory.
      auto& mine = arena_.make<kernels::Matrix>();
      mine = {arena_.make_array<float>(rows_ * width).data(), rows_, width, width};
      first_.compare_exchange_strong(none, &mine);
    }
    const kernels::Matrix& all = *first_.load();
    if (all.columns != width) throw Error("the model's output changes its shape from one batch to the next.");
    return {all.row(range.begin), range.size(), width, width};
  }

  /// Call it only after all rows were written.
  kernels::ConstMatrix all() const { return rows_ > 0 ? *first_.load() : kernels::Matrix(); }

 private:
  Arena& arena_;
  std::size_t rows_;
  std::atomic<const kernels::Matrix*>& first_;
};

}  // namespace shoal
