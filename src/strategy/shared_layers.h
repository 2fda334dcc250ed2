#pragma once

#include <memory>
#include <span>
#include <vector>

#include "comm/all_reduce.h"
#include "optim/dense_slice.h"
#include "optim/stack.h"
#include "strategy/accessors.h"

namespace shoal {

/// Keeps the dense parameters in step by all-reduce, with one copy in each host's shared memory. The optimizer runs
/// between the two halves of the all-reduce: each replica updates its share of the weights, which all then read.
class SharedLayers {
 public:
  /// `values` are those of a `DenseSlice`, in the group's arena.
  /// Each replica has `threads` that compute gradients. `starts` are the offsets of the tensors.
  SharedLayers(const ReplicaGroup& group, std::span<float> values, OptimizerStack optimizers, std::size_t threads = 1,
               std::span<const std::size_t> starts = {});

  const OptimizerStack& optimizers() const { return slice_.stack(); }
  std::span<const float> weights() const { return slice_.weights(); }
  std::vector<float> average() const { return slice_.average(); }
  std::unique_ptr<LayerAccessor> make_accessor(std::size_t replica) const;

 private:
  class ReplicaAccessor;

  /// Returns the factor that clips the gradients' norm. All replicas call it together.
  float clip_factor(std::size_t replica, const DenseSlice::Sum& sum) const;

  const ReplicaGroup& group_;
  DenseSlice slice_;
  AllReduce gradients_;
  /// Sums of squared gradients, in fixed blocks, so that hosts with different numbers of replicas get the same norm.
  std::span<double> squares_;
};

}  // namespace shoal
