#include "optim/stack.h"

#include <array>
#include <cmath>

#include "base/buffer.h"
#include "base/checks.h"
#include "kernels/elementwise.h"

namespace shoal {

void check(const ClipOptions& options) {
  for (const auto& [flag, bound] : {std::pair("--clip-norm", options.norm), {"--clip-value", options.value}}) {
    if (bound) require(*bound > 0 && *bound < 1e30, flag, "a finite number above 0", *bound);
  }
}

Range OptimizerStack::range_of(std::size_t part, Range within) const {
  const auto edge = [&](std::size_t i) {
    return i < parts.size() ? std::clamp(parts[i].begin, within.begin, within.end) : within.end;
  };
  return {edge(part), edge(part + 1)};
}

std::size_t OptimizerStack::state_count() const {
  std::size_t most = 0;
  for (const Part& part : parts) most = std::max(most, kernels::state_size(part.optimizer.rule(), 1));
  return most;
}

kernels::Step OptimizerStack::step(std::size_t part, const Tick& tick) const {
  if (parts[part].is_statistic) return parts[part].optimizer.step({});
  kernels::Step step = parts[part].optimizer.step(tick);
  step.limit = static_cast<float>(clip.value.value_or(INFINITY));
  return step;
}

float OptimizerStack::clip_factor(double squares) const {
  // PyTorch's formula.
  return static_cast<float>(std::min(*clip.norm / (std::sqrt(squares) + 1e-6), 1.0));
}

LayerSlice::LayerSlice(OptimizerStack stack, std::span<float> values, std::size_t first)
    : stack_(std::move(stack)), values_(values), held_{first, first + values.size() / (1 + stack_.state_count())} {}

void LayerSlice::reset_state() const {
  for (std::size_t part = 0; part < stack_.parts.size(); ++part) {
    const Range range = stack_.range_of(part, held_);
    for (std::size_t vector = 1; vector <= stack_.state_count(); ++vector) {
      std::fill_n(values_.data() + vector * held_.size() + range.begin - held_.begin, range.size(),
                  stack_.parts[part].optimizer.initial_state());
    }
  }
}

template <typename Use>
void LayerSlice::for_each_piece(Range range, const Sum& sum, const Use& use) const {
  alignas(kCacheLine) std::array<float, 2048> sums{};
  for (std::size_t part = 0; part < stack_.parts.size(); ++part) {
    const Range own = stack_.range_of(part, {held_.begin + range.begin, held_.begin + range.end});
    for (std::size_t first = own.begin; first < own.end; first += sums.size()) {
      const std::span<float> piece(sums.data(), std::min(sums.size(), own.end - first));
      sum(first - held_.begin, piece);
      use(part, first - held_.begin, piece);
    }
  }
}

double LayerSlice::squares(Range range, const Sum& sum) const {
  double total = 0;
  for_each_piece(range, sum, [&](std::size_t part, std::size_t /*first*/, std::span<const float> gradients) {
    if (!stack_.parts[part].is_statistic) total += kernels::sum_of_squares(gradients);
  });
  return total;
}

void LayerSlice::update(const Tick& tick, Range range, const Sum& sum, float clip_factor, bool is_shared) const {
  std::size_t present = SIZE_MAX;
  kernels::Step step;
  for_each_piece(range, sum, [&](std::size_t part, std::size_t first, std::span<const float> gradients) {
    if (std::exchange(present, part) != part) step = stack_.step(part, tick);
    step.scale = stack_.parts[part].is_statistic ? 1 : clip_factor;
    float* weights = values_.data() + first;
    float* state = stack_.state_count() > 0 ? weights + held_.size() : weights;
    const kernels::Target target{weights, state, gradients.data()};
    kernels::update(step, {.count = gradients.size(), .state_stride = held_.size(), .is_shared = is_shared},
                    {&target, 1});
  });
}

}  // namespace shoal
