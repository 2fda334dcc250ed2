#include "strategy/shared_layers.h"

#include <algorithm>
#include <array>

namespace shoal {

SharedLayers::SharedLayers(const Group& group, std::span<const float> initial, Optimizer optimizer)
    : optimizer_(std::move(optimizer)),
      size_(initial.size()),
      values_(group.arena().make_array<float>(size_ * (1 + optimizer_.state_count()))),
      gradients_(group, size_) {
  std::fill(std::copy(initial.begin(), initial.end(), values_.begin()), values_.end(), optimizer_.initial_state());
}

float* SharedLayers::fresh_gradients(std::size_t lane) const {
  const std::span<float> gradients = gradients_.input(lane);
  std::fill(gradients.begin(), gradients.end(), 0.0F);
  return gradients.data();
}

void SharedLayers::update(std::size_t lane, std::uint64_t steps_taken) const {
  const kernels::Step step = optimizer_.step(steps_taken);
  const Range mine = gradients_.share_of(lane);
  alignas(kCacheLine) std::array<float, 2048> sums{};
  for (std::size_t first = mine.begin; first < mine.end; first += sums.size()) {
    const std::size_t count = std::min(sums.size(), mine.end - first);
    gradients_.reduce(first, {sums.data(), count});
    kernels::update(step, values_.data() + first, size_, sums.data(), count);
  }
}

}  // namespace shoal
