#include "optim/dense_slice.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <utility>

#include "base/buffer.h"
#include "kernels/elementwise.h"

namespace shoal {

DenseSlice::DenseSlice(OptimizerStack stack, std::span<float> values, std::size_t first)
    : stack_(std::move(stack)), values_(values), held_{first, first + values.size() / vectors(stack_)} {}

std::vector<float> DenseSlice::average() const {
  std::vector<float> all(weights().begin(), weights().end());
  if (stack_.average) std::ranges::transform(all, offsets(), all.begin(), std::plus());
  return all;
}

void DenseSlice::reset_state() const {
  for (std::size_t part = 0; part < stack_.parts.size(); ++part) {
    const Range range = stack_.range_of(part, held_);
    for (std::size_t vector = 1; vector <= stack_.state_count(); ++vector) {
      std::fill_n(values_.data() + vector * held_.size() + range.begin - held_.begin, range.size(),
                  stack_.parts[part].optimizer.initial_state());
    }
  }
}

template <typename Use>
void DenseSlice::for_each_piece(Range range, const Sum& sum, const Use& use) const {
  alignas(kCacheLine) std::array<float, kPieceSize> sums{};
  for (std::size_t part = 0; part < stack_.parts.size(); ++part) {
    const Range own = stack_.range_of(part, {held_.begin + range.begin, held_.begin + range.end});
    for (std::size_t first = own.begin; first < own.end; first += sums.size()) {
      const std::span<float> piece(sums.data(), std::min(sums.size(), own.end - first));
      sum(first - held_.begin, piece);
      use(part, first - held_.begin, piece);
    }
  }
}

double DenseSlice::squares(Range range, const Sum& sum) const {
  double total = 0;
  for_each_piece(range, sum, [&](std::size_t part, std::size_t /*first*/, std::span<const float> gradients) {
    if (!stack_.parts[part].is_running_statistic) total += kernels::sum_of_squares(gradients);
  });
  return total;
}

void DenseSlice::update(const UpdateContext& context, Range range, const Sum& sum, float clip_factor,
                        bool is_shared) const {
  std::size_t present = SIZE_MAX;
  kernels::UpdateParams step;
  std::array<float, kPieceSize> before;
  const float lag = stack_.average ? stack_.average->retained(context.steps_taken, context.steps_taken + 1) : 0;
  // If a step comes in several updates, they shrink the offsets as much together as one would.
  const float retained = stack_.average ? std::pow(lag, static_cast<float>(context.share)) : 0;
  for_each_piece(range, sum, [&](std::size_t part, std::size_t first, std::span<const float> gradients) {
    if (std::exchange(present, part) != part) step = stack_.step(part, context);
    step.scale = stack_.parts[part].is_running_statistic ? 1 : clip_factor;
    float* weights = values_.data() + first;
    float* state = stack_.state_count() > 0 ? weights + held_.size() : weights;
    const kernels::UpdateTarget target{weights, state, gradients.data()};
    if (stack_.average) std::copy_n(weights, gradients.size(), before.begin());
    kernels::update(step, {.count = gradients.size(), .state_stride = held_.size(), .is_shared = is_shared},
                    {&target, 1});
    if (!stack_.average) return;
    const kernels::AverageTarget average{before.data(), weights, &offsets()[first], retained};
    kernels::update_average(lag, gradients.size(), {&average, 1});
  });
}

}  // namespace shoal
