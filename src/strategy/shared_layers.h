#pragma once

#include <memory>
#include <span>

#include "comm/all_reduce.h"
#include "optim/dense_slice.h"
#include "optim/stack.h"
#include "strategy/accessors.h"

namespace shoal {

/// Dense weights kept in step by an all-reduce with the optimizer after its first half: each replica updates its share
/// of the host's one copy of the weights, which all then read.
class SharedLayers {
 public:
  /// `values` are the weights, then each of the optimizer's state vectors, in the group's arena.
  /// Each replica has `threads` that compute gradients. `starts` are the offsets of the tensors.
  SharedLayers(const ReplicaGroup& group, std::span<float> values, OptimizerStack optimizers, std::size_t threads = 1,
               std::span<const std::size_t> starts = {});

  std::span<const float> weights() const { return slice_.weights(); }
  std::unique_ptr<LayerAccessor> make_accessor(std::size_t replica) const;

 private:
  class ReplicaAccessor;

  /// All replicas call it together.
  float clip_factor(std::size_t replica, const DenseSlice::Sum& sum) const;

  const ReplicaGroup& group_;
  DenseSlice slice_;
  AllReduce gradients_;
  std::span<double> squares_;  ///< Of fixed blocks, so that hosts with different numbers of replicas get the same norm.
};

}  // namespace shoal
