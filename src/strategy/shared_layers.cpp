#include "strategy/shared_layers.h"

#include <algorithm>
#include <numeric>

namespace shoal {
namespace {

constexpr std::size_t kBlock = 2048;

}  // namespace

class SharedLayers::LanePort final : public LayerPort {
 public:
  LanePort(const SharedLayers& layers, std::size_t lane) : layers_(layers), sum_(layers.gradients_), lane_(lane) {}

  std::span<const float> weights() const override { return layers_.weights(); }

  void ready(std::size_t thread, std::size_t first) override { sum_.ready(lane_, thread, first); }

  void update(const Turn& turn, std::span<Reader> /*described*/) override {
    const Range mine = sum_.await_share(lane_);
    const LayerSlice::Sum sum = [this](std::size_t first, std::span<float> sums) { sum_.reduce(first, sums); };
    layers_.slice_.update(tick(turn), mine, sum, layers_.clip_factor(lane_, sum), layers_.group_.lanes() > 1);
  }

 private:
  std::span<float> begin_gradients(std::size_t thread) override {
    sum_.begin(lane_, thread);
    return sum_.input(lane_, thread);
  }

  const SharedLayers& layers_;
  const AllReduce& sum_;
  std::size_t lane_;
};

SharedLayers::SharedLayers(const Group& group, std::span<float> values, OptimizerStack optimizers, std::size_t threads,
                           std::span<const std::size_t> starts)
    : group_(group),
      slice_(std::move(optimizers), values),
      gradients_(group, weights().size(), threads, starts),
      squares_(group.arena().make_array<double>(divide_up(weights().size(), kBlock))) {}

float SharedLayers::clip_factor(std::size_t lane, const LayerSlice::Sum& sum) const {
  if (!slice_.stack().clip.norm) return 1;
  const Range mine = share({0, squares_.size()}, lane, group_.lanes());
  for (std::size_t block = mine.begin; block < mine.end; ++block)
    squares_[block] = slice_.squares({block * kBlock, std::min((block + 1) * kBlock, weights().size())}, sum);
  group_.barrier(lane);
  return slice_.stack().clip_factor(std::accumulate(squares_.begin(), squares_.end(), 0.0));
}

std::unique_ptr<LayerPort> SharedLayers::make_port(std::size_t lane) const {
  return std::make_unique<LanePort>(*this, lane);
}

}  // namespace shoal
