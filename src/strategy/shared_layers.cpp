#include "strategy/shared_layers.h"

#include <algorithm>

namespace shoal {

class SharedLayers::LanePort final : public LayerPort {
 public:
  LanePort(const SharedLayers& layers, std::size_t lane) : layers_(layers), sum_(layers.gradients_), lane_(lane) {}

  std::span<const float> weights() const override { return layers_.weights(); }

  std::span<float> fresh_gradients(std::size_t thread) override {
    sum_.begin(lane_, thread);
    const std::span<float> gradients = sum_.input(lane_, thread);
    std::fill(gradients.begin(), gradients.end(), 0.0F);
    return gradients;
  }

  void ready(std::size_t thread, std::size_t first) override { sum_.ready(lane_, thread, first); }

  void update(const Turn& turn, std::span<Reader> /*described*/) override {
    update_layers(layers_.optimizer_.step(turn.steps_taken, rate_factor), layers_.values_.data(), layers_.size_,
                  sum_.await_share(lane_),
                  [this](std::size_t first, std::span<float> sums) { sum_.reduce(first, sums); });
  }

 private:
  const SharedLayers& layers_;
  const AllReduce& sum_;
  std::size_t lane_;
};

SharedLayers::SharedLayers(const Group& group, std::span<float> values, Optimizer optimizer, std::size_t threads,
                           std::span<const std::size_t> starts)
    : optimizer_(std::move(optimizer)),
      size_(values.size() / (1 + optimizer_.state_count())),
      values_(values),
      gradients_(group, size_, threads, starts) {}

std::unique_ptr<LayerPort> SharedLayers::make_port(std::size_t lane) const {
  return std::make_unique<LanePort>(*this, lane);
}

}  // namespace shoal
