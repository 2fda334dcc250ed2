#pragma once

#include <span>
#include <vector>

#include "base/range.h"
#include "comm/group.h"

namespace shoal {

/// Sums one array from each lane, in shared memory. Each lane adds up its own share of all the arrays, always
/// in lane order, so the work is divided and the result repeats bit for bit.
class AllReduce {
 public:
  AllReduce(const Group& group, std::size_t size);

  /// Where a lane puts its values before a barrier.
  std::span<float> input(std::size_t lane) const { return {inputs_[lane], size_}; }
  /// The positions that a lane adds up after that barrier.
  Range share_of(std::size_t lane) const;
  /// Writes the sums from position `first` on.
  void reduce(std::size_t first, std::span<float> sums) const;

 private:
  std::size_t size_;
  std::vector<float*> inputs_;
};

}  // namespace shoal
