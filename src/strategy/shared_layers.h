#pragma once

#include <span>

#include "comm/all_reduce.h"
#include "optim/optimizer.h"

namespace shoal {

/// Dense weights kept in step by an all-reduce with the optimizer between its halves: each lane sums its share
/// of the gradients and updates that share of the host's one copy of the weights, which all then read.
class SharedLayers {
 public:
  SharedLayers(const Group& group, std::span<const float> initial, Optimizer optimizer);

  std::span<const float> weights() const { return values_.first(size_); }
  /// The lane's gradients for a new step: all zero.
  float* fresh_gradients(std::size_t lane) const;
  /// Call it between two barriers.
  void update(std::size_t lane, std::uint64_t steps_taken) const;

 private:
  Optimizer optimizer_;
  std::size_t size_;
  std::span<float> values_;  ///< The weights, then each of the optimizer's state vectors.
  AllReduce gradients_;
};

}  // namespace shoal
