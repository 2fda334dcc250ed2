#pragma once

#include <memory>
#include <span>

#include "comm/all_reduce.h"
#include "optim/optimizer.h"
#include "strategy/ports.h"

namespace shoal {

/// Dense weights kept in step by an all-reduce with the optimizer after its first half: each lane updates its share of
/// the host's one copy of the weights, which all then read.
class SharedLayers {
 public:
  /// `values` are the weights, then each of the optimizer's state vectors, in the group's arena.
  /// Each lane has `threads` that compute gradients. `starts` are the offsets of the tensors.
  SharedLayers(const Group& group, std::span<float> values, Optimizer optimizer, std::size_t threads = 1,
               std::span<const std::size_t> starts = {});

  std::span<const float> weights() const { return values_.first(size_); }
  std::unique_ptr<LayerPort> make_port(std::size_t lane) const;

 private:
  class LanePort;

  Optimizer optimizer_;
  std::size_t size_;
  std::span<float> values_;
  AllReduce gradients_;
};

}  // namespace shoal
