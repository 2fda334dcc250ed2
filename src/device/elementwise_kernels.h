#pragma once

#include "base/random.h"
#include "device/step_values.h"
#include "kernels/layers.h"

// These row kernels copy, add, multiply and activate tensors value by value.

namespace shoal::device {

/// Sets `out` to `factor` times a times b, or adds that. Both are broadcast, and count as 1 if they have no data.
struct MultiplyAdd {
  static MultiplyAdd of(Tensor a, Tensor b, bool adds, Tensor out, float factor = 1) {
    const auto suits = [](const Tensor& x) { return x.data == nullptr || x.columns == 1 || x.is_aligned(); };
    return {a, b, out, factor, adds, suits(a) && suits(b) && out.is_aligned()};
  }
  static MultiplyAdd copy(Tensor from, bool adds, Tensor out) { return of(from, {}, adds, out); }
  static MultiplyAdd clear(Tensor out) { return of({}, {}, false, out, 0); }

  template <Index kSize>
  SHOAL_HOST_DEVICE void apply(Index row, Index line, Index column) const {
    Values<kSize> values = a.broadcast<kSize>(row, line, column);
    const Values<kSize> others = b.broadcast<kSize>(row, line, column);
    for (Index i = 0; i < kSize; ++i) values.at[i] *= others.at[i] * factor;
    out.put(line, column, values, adds);
  }
  SHOAL_HOST_DEVICE void operator()(Index row, Warp warp) const { for_each_vector(*this, out, row, warp); }

  Tensor a;
  Tensor b;
  Tensor out;
  float factor;
  bool adds;
  bool is_aligned;
};

/// Undoes a broadcast: sums a times b over the columns if `out` has only one, and over a row's list if `out` is no list
/// tensor. `b` is broadcast to the shape of `a`.
struct SumProducts {
  SHOAL_HOST_DEVICE void operator()(Index row, Warp warp) const {
    const Span lines = a.lines(row);
    const auto product = [&](Index line, Index column) {
      return a(lines.first + line, column) * b.broadcast<1>(row, lines.first + line, column).at[0];
    };
    if (out.columns > 1 || (out.starts == nullptr && a.columns == 1)) {
      warp.for_each_sum(
          out.columns, lines.size, [&](Index column, Index line) { return product(line, column); },
          [&](Index column, float sum) { out.put(row, column, sum, adds); });
    } else if (out.starts != nullptr) {
      warp.for_each_sum(lines.size, a.columns, product,
                        [&](Index line, float sum) { out.put(lines.first + line, 0, sum, adds); });
    } else {
      float sum = 0;
      for_each_place(a, is_aligned ? kVectorSize : 1, row, warp, [&](Index line, Index column) {
        sum += is_aligned ? dot<kVectorSize>(row, line, column) : dot<1>(row, line, column);
      });
      sum = warp.sum(sum);
      if (warp.lane == 0) out.put(row, 0, sum, adds);
    }
  }

  template <Index kSize>
  SHOAL_HOST_DEVICE float dot(Index row, Index line, Index column) const {
    const Values<kSize> values = a.load<kSize>(line, column);
    const Values<kSize> others = b.broadcast<kSize>(row, line, column);
    float sum = 0;
    for (Index i = 0; i < kSize; ++i) sum += values.at[i] * others.at[i];
    return sum;
  }

  static SumProducts of(Tensor a, Tensor b, bool adds, Tensor out) {
    return {a, b, out, adds, MultiplyAdd::of(b, {}, false, a).is_aligned};
  }

  Tensor a;
  Tensor b;
  Tensor out;
  bool adds;
  bool is_aligned;
};

/// Sets `out` to the activation of `x`. Backward, it multiplies `out` by `factor` and by the slope at `x` instead.
struct Activate {
  static Activate forward(kernels::Activation function, Tensor x, Tensor out) {
    return {x, out, function, 1, false, x.is_aligned() && out.is_aligned()};
  }
  static Activate backward(kernels::Activation function, Tensor x, Tensor gradient, float factor = 1) {
    return {x, gradient, function, factor, true, x.is_aligned() && gradient.is_aligned()};
  }

  /// Returns the activation's value or, backward, its slope.
  SHOAL_HOST_DEVICE float evaluate(float at) const {
    using enum kernels::Activation;
    if (function == kRelu || function == kLeakyRelu) {
      const float slope = at > 0 ? 1 : function == kRelu ? 0 : 0.01F;
      return is_backward ? slope : at * slope;
    }
    if (function == kTanh) {
      const float value = std::tanh(at);
      return is_backward ? 1 - value * value : value;
    }
    const float value = 1 / (1 + std::exp(-at));
    const float slope = value * (1 - value);
    if (function == kSilu) return is_backward ? value + at * slope : at * value;
    return is_backward ? slope : value;
  }

  template <Index kSize>
  SHOAL_HOST_DEVICE void apply(Index /*row*/, Index line, Index column) const {
    const Values<kSize> inputs = x.load<kSize>(line, column);
    Values<kSize> values = is_backward ? out.load<kSize>(line, column) : Values<kSize>{};
    for (Index i = 0; i < kSize; ++i) values.at[i] = evaluate(inputs.at[i]) * (is_backward ? values.at[i] * factor : 1);
    out.put(line, column, values);
  }

  /// Does what `apply` does for the case that lies between every two products of most models. It starts all of a
  /// row's loads before it uses any, which the general way cannot.
  SHOAL_HOST_DEVICE void relu_backward_in_bf16(Index row, Warp warp) const {
    using Vector = Values<kVectorSize, Bf16>;
    const auto line_of = [&](const Tensor& tensor) {
      return reinterpret_cast<Vector*>(static_cast<Bf16*>(tensor.data) + std::size_t{row} * tensor.stride);
    };
    const Vector* inputs = line_of(x);
    Vector* gradients = line_of(out);
    warp.for_each_loaded(
        out.columns / kVectorSize,
        [&](Index at) {
          return std::array{inputs[at], gradients[at]};
        },
        [&](Index at, std::array<Vector, 2> both) {
          auto& [input, gradient] = both;
          for (Index i = 0; i < kVectorSize; ++i)
            gradient.at[i] =
                Bf16(static_cast<float>(gradient.at[i]) * (static_cast<float>(input.at[i]) > 0 ? factor : 0));
          gradients[at] = gradient;
        });
  }

  SHOAL_HOST_DEVICE void operator()(Index row, Warp warp) const {
    const bool is_plain_bf16 = is_aligned && x.is_bf16 && out.is_bf16 && out.starts == nullptr;
    if (is_backward && function == kernels::Activation::kRelu && is_plain_bf16) return relu_backward_in_bf16(row, warp);
    for_each_vector(*this, out, row, warp);
  }

  Tensor x;
  Tensor out;
  kernels::Activation function;
  float factor;
  bool is_backward;
  bool is_aligned;
};

/// Zeroes the same values as `kernels::dropout` does on the CPU, and scales the others.
struct Dropout {
  SHOAL_HOST_DEVICE void operator()(Index row, Warp warp) const {
    const auto seed = static_cast<Index>(random.at(step->steps_taken).at(stream).bits(places[row]));
    const auto threshold = static_cast<Index>(probability * 0x1p24F);
    const float scale = 1 / (1 - probability);
    warp.for_each(values.columns, [&](Index column) {
      Index bits = column * 0x9E3779B9U ^ seed;
      bits = (bits ^ bits >> 16U) * 0x85EBCA6BU;
      bits = (bits ^ bits >> 13U) * 0xC2B2AE35U;
      values.put(row, column, bits >> 8U < threshold ? 0 : values(row, column) * scale);
    });
  }

  Tensor values;
  const StepValues* step;
  const Index* places;  ///< These are the positions of the rows in the global batch.
  Random random;
  std::uint64_t stream;
  float probability;
};

/// Zeroes the lines of a tensor's padding, which a matrix product reads with the others. It runs for rows of padding
/// too.
struct ClearPadding {
  SHOAL_HOST_DEVICE void operator()(Index row, Warp warp) const {
    const Index used = values.starts != nullptr ? values.starts[step->rows] : step->rows;
    for (Index line = used + row; line < all_lines; line += all_rows)
      warp.for_each(values.columns, [&](Index column) { values.put(line, column, 0); });
  }

  Tensor values;
  const StepValues* step;
  Index all_lines;
  Index all_rows;
};

}  // namespace shoal::device
