#include "strategy/shared_layers.h"

#include <algorithm>
#include <numeric>

namespace shoal {
namespace {

constexpr std::size_t kBlock = 2048;

}  // namespace

/// One replica's accessor for the shared dense parameters: it feeds the all-reduce, and updates the replica's share.
class SharedLayers::ReplicaAccessor final : public LayerAccessor {
 public:
  ReplicaAccessor(const SharedLayers& layers, std::size_t replica)
      : layers_(layers), sum_(layers.gradients_), replica_(replica) {}

  std::span<const float> weights() const override { return layers_.weights(); }
  std::vector<float> average() override { return layers_.average(); }

  void ready(std::size_t thread, std::size_t first) override { sum_.ready(replica_, thread, first); }

  void update(const ReplicaStep& step, std::span<Reader> /*remote_gradients*/) override {
    const Range mine = sum_.await_share(replica_);
    const DenseSlice::Sum sum = [this](std::size_t first, std::span<float> sums) { sum_.reduce(first, sums); };
    layers_.slice_.update(update_context(step), mine, sum, layers_.clip_factor(replica_, sum),
                          layers_.group_.replicas() > 1);
  }

 private:
  std::span<float> begin_gradients(std::size_t thread) override {
    sum_.begin(replica_, thread);
    return sum_.input(replica_, thread);
  }

  const SharedLayers& layers_;
  const AllReduce& sum_;
  std::size_t replica_;
};

SharedLayers::SharedLayers(const ReplicaGroup& group, std::span<float> values, OptimizerStack optimizers,
                           std::size_t threads, std::span<const std::size_t> starts)
    : group_(group),
      slice_(std::move(optimizers), values),
      gradients_(group, weights().size(), threads, starts),
      squares_(group.arena().make_array<double>(divide_up(weights().size(), kBlock))) {}

float SharedLayers::clip_factor(std::size_t replica, const DenseSlice::Sum& sum) const {
  if (!slice_.stack().clip.norm) return 1;
  const Range mine = share({0, squares_.size()}, replica, group_.replicas());
  for (std::size_t block = mine.begin; block < mine.end; ++block)
    squares_[block] = slice_.squares({block * kBlock, std::min((block + 1) * kBlock, weights().size())}, sum);
  group_.barrier(replica);
  return slice_.stack().clip_factor(std::accumulate(squares_.begin(), squares_.end(), 0.0));
}

std::unique_ptr<LayerAccessor> SharedLayers::make_accessor(std::size_t replica) const {
  return std::make_unique<ReplicaAccessor>(*this, replica);
}

}  // namespace shoal
