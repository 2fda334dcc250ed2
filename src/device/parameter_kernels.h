#pragma once

#include "device/step_values.h"

// These kernels find the gradients of the dense parameters that no matrix product gives, and update all of them.

namespace shoal::device {

/// A parameter's gradient that is a sum over lines: out[i, j] is that of gradient[line, i] times x[line, j]. A bias has
/// no `x`.
struct LineSum {
  SHOAL_HOST_DEVICE Index inputs() const { return x.data != nullptr ? x.columns : 1; }

  Tensor gradient;
  Tensor x;
  float* out;
  Index out_stride;
  Index end;  ///< The values of all sums of a launch are counted together, and this one's end here.
};

/// Several `LineSum`s that share two launches: one sums each of `kChunks` runs of lines, and one adds those up.
struct LineSums {
  static constexpr Index kChunks = 128;
  static constexpr Index kMost = 12;

  SHOAL_HOST_DEVICE Index values() const { return sums[count - 1].end; }
  /// Returns the sum that a value belongs to, and makes `value` its number in that sum.
  SHOAL_HOST_DEVICE const LineSum& find(Index& value) const {
    Index own = 0;
    while (value >= sums[own].end) ++own;
    value -= own > 0 ? sums[own - 1].end : 0;
    return sums[own];
  }

  const StepValues* step = nullptr;
  float* partial_sums = nullptr;  ///< This is [kChunks, values].
  Index count = 0;
  std::array<LineSum, kMost> sums{};
};

/// Makes the first launch of `LineSums`. An item is one value of one chunk.
struct SumChunks : LineSums {
  SHOAL_HOST_DEVICE void operator()(std::size_t item) const {
    const auto chunk = static_cast<Index>(item / values());
    auto value = static_cast<Index>(item % values());
    const LineSum own = find(value);
    const Index all = own.gradient.starts != nullptr ? own.gradient.starts[step->rows] : step->rows;
    const Index size = (all + kChunks - 1) / kChunks;
    const std::size_t first = std::size_t{chunk} * size;
    const std::size_t end = std::min<std::size_t>(first + size, all);
    const Index i = value / own.inputs();
    const Index j = value % own.inputs();
    float sum = 0;
    own.gradient.with_values([&](const auto* gradients) {
      const auto add_lines = [&](const auto& x_of) {
        for (std::size_t line = first; line < end; ++line)
          sum += static_cast<float>(gradients[line * own.gradient.stride + i]) * x_of(line);
      };
      if (own.x.data == nullptr) return add_lines([](std::size_t /*line*/) { return 1.0F; });
      own.x.with_values([&](const auto* x) {
        add_lines([&](std::size_t line) { return static_cast<float>(x[line * own.x.stride + j]); });
      });
    });
    partial_sums[item] = sum;
  }
};

/// Makes the second launch of `LineSums`. An item is one value.
struct AddChunks : LineSums {
  SHOAL_HOST_DEVICE void operator()(Index value, Warp warp) const {
    const float sum =
        warp.sum_of(kChunks, [&](Index chunk) { return partial_sums[std::size_t{chunk} * values() + value]; });
    const LineSum& own = find(value);
    if (warp.lane == 0) own.out[value / own.inputs() * own.out_stride + value % own.inputs()] = sum;
  }
};

/// Returns the gradient that a rule works with: clipped, and with the weight's decay.
SHOAL_HOST_DEVICE inline float effective_gradient(const kernels::UpdateParams& step, float weight, float gradient) {
  return (std::abs(gradient) > step.limit ? std::copysign(step.limit, gradient) : gradient) +
         weight * step.weight_decay;
}

/// Returns a weight after one update by the rules of kernels/update.cpp, and changes its state, whose vectors lie
/// `stride` apart. For row-wise Adagrad, the caller must have divided the learning rate.
SHOAL_HOST_DEVICE inline float updated(const kernels::UpdateParams& step, float weight, float given, float* state,
                                       std::size_t stride) {
  using enum kernels::UpdateRule;
  const float gradient = effective_gradient(step, weight, given);
  float change = gradient;
  if (step.rule == kAdagrad) {
    *state += gradient * gradient;
    change = gradient / (std::sqrt(*state) + step.epsilon);
  } else if (step.rule == kAdam) {
    const float first = state[0] + (gradient - state[0]) * step.first_gain;
    const float second = state[stride] + (gradient * gradient - state[stride]) * step.second_gain;
    state[0] = first;
    state[stride] = second;
    change = first / (std::sqrt(second) * step.root_scale + step.epsilon);
    weight *= step.shrink;
  } else if (step.rule == kMomentum) {
    *state = *state * step.momentum + gradient;
    change = step.nesterov ? *state * step.momentum + gradient : *state;
  } else if (step.rule == kFtrl) {
    const float squares = state[stride];
    const float more = squares + gradient * gradient;
    const float z = (squares == 0 ? -step.epsilon * weight : *state) + gradient * step.learning_rate -
                    (std::sqrt(more) - std::sqrt(squares)) * weight;
    *state = z;
    state[stride] = more;
    const float l1 = step.learning_rate * step.l1;
    if (std::abs(z) <= l1) return 0;
    return (std::copysign(l1, z) - z) / (std::sqrt(more) + step.epsilon + step.learning_rate * step.l2);
  }
  return weight - change * step.learning_rate;
}

/// Returns the factor that `OptimizerStack::clip_factor` gives.
SHOAL_HOST_DEVICE inline float clip_factor(float most_norm, float squares) {
  return std::fmin(most_norm / (std::sqrt(squares) + 1e-6F), 1.0F);
}

/// Says which tensor a block of dense weights belongs to. Each line of a tensor is padded to whole blocks.
struct WeightBlock {
  static constexpr Index kSize = 16;

  Index parameter : 31;
  Index is_running_statistic : 1;
};

/// Sums the squares of the values. Each of the `count` items takes an equal share. With `blocks`, the values are dense
/// gradients, of which those of running statistics are left out. Without, they are such sums already.
struct SumSquares {
  SHOAL_HOST_DEVICE void operator()(Index item, Warp warp) const {
    const Index share = (size + count - 1) / count;
    const float sum = warp.sum_of(share, [&](Index i) {
      const Index at = item * share + i;
      if (at >= size) return 0.0F;
      if (blocks == nullptr) return values[at];
      return blocks[at / WeightBlock::kSize].is_running_statistic != 0 ? 0 : values[at] * values[at];
    });
    if (warp.lane == 0) sums[item] = sum;
  }

  const float* values;
  const WeightBlock* blocks;
  float* sums;
  Index size;
  Index count;
};

/// Updates the dense parameters, whose `values` are laid out as in a `DenseSlice`. An item is one weight.
struct UpdateDense {
  SHOAL_HOST_DEVICE void operator()(std::size_t at) const {
    const WeightBlock block = blocks[at / WeightBlock::kSize];
    const bool clips = squares != nullptr && block.is_running_statistic == 0;
    const float before = values[at];
    const float after =
        updated(step->updates()[block.parameter], before,
                gradients[at] * (clips ? clip_factor(most_norm, *squares) : 1), values + size + at, size);
    values[at] = after;
    if (offsets != nullptr) offsets[at] = (offsets[at] + (before - after)) * step->lag;
    if (rounded != nullptr) rounded[at] = Bf16(after);
  }

  const StepValues* step;
  const WeightBlock* blocks;
  const float* gradients;
  float* values;
  std::size_t size;
  float* offsets;        ///< These belong to the moving average, if there is one.
  Bf16* rounded;         ///< If this is set, it gets a copy of the weights.
  const float* squares;  ///< If this is set, the gradients' norm is clipped.
  float most_norm;
};

/// Sets `out` to the weights, or to their moving average if there are `offsets`. An item is one weight.
struct CopyWeights {
  SHOAL_HOST_DEVICE void operator()(std::size_t at) const {
    out.put(0, static_cast<Index>(at), weights[at] + (offsets != nullptr ? offsets[at] : 0));
  }

  const float* weights;
  const float* offsets;
  Tensor out;
};

}  // namespace shoal::device
