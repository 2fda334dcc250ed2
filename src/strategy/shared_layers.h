#pragma once

#include <memory>
#include <span>

#include "comm/all_reduce.h"
#include "optim/stack.h"
#include "strategy/ports.h"

namespace shoal {

/// Dense weights kept in step by an all-reduce with the optimizer after its first half: each lane updates its share of
/// the host's one copy of the weights, which all then read.
class SharedLayers {
 public:
  /// `values` are the weights, then each of the optimizer's state vectors, in the group's arena.
  /// Each lane has `threads` that compute gradients. `starts` are the offsets of the tensors.
  SharedLayers(const Group& group, std::span<float> values, OptimizerStack optimizers, std::size_t threads = 1,
               std::span<const std::size_t> starts = {});

  std::span<const float> weights() const { return slice_.weights(); }
  std::unique_ptr<LayerPort> make_port(std::size_t lane) const;

 private:
  class LanePort;

  /// All lanes call it together.
  float clip_factor(std::size_t lane, const LayerSlice::Sum& sum) const;

  const Group& group_;
  LayerSlice slice_;
  AllReduce gradients_;
  std::span<double> squares_;  ///< Of fixed blocks, so that hosts with different numbers of lanes get the same norm.
};

}  // namespace shoal
