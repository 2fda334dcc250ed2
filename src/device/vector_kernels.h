#pragma once

#include "device/tensor.h"

// These row kernels read a row as several vectors, or as a matrix.

namespace shoal::device {

/// Sets `out` to the sum of the vectors in `x`. If `pair_sum` has data, it gets the sum of their pairs' dot products.
struct SumVectors {
  SHOAL_HOST_DEVICE void operator()(Index row, Warp warp) const {
    const float products = warp.sum_of(out.columns, [&](Index column) {
      float sum = 0;
      float own = 0;
      x.with_values([&](const auto* all) {
      // Each value is multiplied by the sum of all before it. The usual difference of squares would cancel digits.
      // Unrolling starts many loads before the first is needed, and two rounds cover the usual 26 columns of ids.
#ifdef __CUDA_ARCH__
#pragma unroll 13
#endif
        for (Index at = column; at < x.columns; at += out.columns) {
          const auto value = static_cast<float>(all[std::size_t{row} * x.stride + at]);
          own += value * sum;
          sum += value;
        }
      });
      out.put(row, column, sum);
      return own;
    });
    if (pair_sum.data != nullptr && warp.lane == 0) pair_sum.put(row, 0, products);
  }

  Tensor x;
  Tensor out;
  Tensor pair_sum;
};

/// Gives each vector of `out` the row of `sums`. With the `gradient` of a sum of pairs, it gives that gradient times
/// the sum of the other vectors of `x` instead.
struct SumVectorsBackward {
  static SumVectorsBackward of(Tensor sums, Tensor x, Tensor gradient, bool adds, Tensor out) {
    return {sums, x, gradient, out, adds, sums.is_aligned() && x.is_aligned() && out.is_aligned()};
  }

  template <Index kSize>
  SHOAL_HOST_DEVICE void apply(Index row, Index /*line*/, Index column) const {
    Values<kSize> values = sums.load<kSize>(row, column % sums.columns);
    if (gradient.data != nullptr) {
      const Values<kSize> own = x.load<kSize>(row, column);
      const float factor = gradient(row, 0);
      for (Index i = 0; i < kSize; ++i) values.at[i] = factor * (values.at[i] - own.at[i]);
    }
    out.put(row, column, values, adds);
  }
  SHOAL_HOST_DEVICE void operator()(Index row, Warp warp) const { for_each_vector(*this, out, row, warp); }

  Tensor sums;
  Tensor x;
  Tensor gradient;
  Tensor out;
  bool adds;
  bool is_aligned;
};

/// Runs `op::PairDots`.
struct PairDots {
  template <Index kSize, typename T>
  SHOAL_HOST_DEVICE float dot(const T* a, const T* b) const {
    float sum = 0;
    for (Index at = 0; at < size; at += kSize) {
      const Values<kSize> left = Tensor::load_from<kSize>(a + at);
      const Values<kSize> right = Tensor::load_from<kSize>(b + at);
      for (Index i = 0; i < kSize; ++i) sum += left.at[i] * right.at[i];
    }
    return sum;
  }

  SHOAL_HOST_DEVICE void operator()(Index row, Warp warp) const {
    x.with_values([&](const auto* all) {
      const auto* vectors = all + std::size_t{row} * x.stride;
      // Vector i has i pairs, and a lane steps over as many as there are lanes.
      for (Index pair = warp.lane, i = 1, j = warp.lane; pair < out.columns; pair += warp.lanes(), j += warp.lanes()) {
        while (j >= i) j -= i++;
        const auto* a = vectors + i * size;
        const auto* b = vectors + j * size;
        out.put(row, pair, is_aligned ? dot<kVectorSize>(a, b) : dot<1>(a, b));
      }
    });
  }

  Tensor x;
  Tensor out;
  Index size;
  bool is_aligned;
};

/// Gives each vector of `out` the sum of the other vectors of `x`, each times the gradient of their pair.
struct PairDotsBackward {
  template <Index kSize>
  SHOAL_HOST_DEVICE void apply(Index row, Index /*line*/, Index column) const {
    const Index i = column / size;
    Values<kSize> sums{};
    x.with_values([&](const auto* vectors) {
      gradient.with_values([&](const auto* all) {
        const auto* others = vectors + std::size_t{row} * x.stride + (column - i * size);
        const auto* of_pairs = all + std::size_t{row} * gradient.stride;
        for (Index step = 0, count = x.columns / size - 1; step < count; ++step) {
          const Index j = step < i ? step : step + 1;
          const auto factor = static_cast<float>(of_pairs[j < i ? i * (i - 1) / 2 + j : j * (j - 1) / 2 + i]);
          const Values<kSize> other = Tensor::load_from<kSize>(others + j * size);
          for (Index k = 0; k < kSize; ++k) sums.at[k] += factor * other.at[k];
        }
      });
    });
    out.put(row, column, sums, adds);
  }
  SHOAL_HOST_DEVICE void operator()(Index row, Warp warp) const { for_each_vector(*this, out, row, warp); }

  Tensor x;
  Tensor gradient;
  Tensor out;
  Index size;
  bool adds;
  bool is_aligned;
};

/// Returns the logarithm of the sum of the exponentials of `value(0)` to `value(count - 1)`, without overflow.
template <typename Value>
SHOAL_HOST_DEVICE float log_sum_exp(Index count, Warp warp, const Value& value) {
  float most = -INFINITY;
  warp.for_each(count, [&](Index i) { most = std::fmax(most, value(i)); });
  most = warp.max(most);
  return most + std::log(warp.sum_of(count, [&](Index i) { return std::exp(value(i) - most); }));
}

/// Runs `op::Softmax`.
struct Softmax {
  SHOAL_HOST_DEVICE void operator()(Index row, Warp warp) const {
    for (Index first = 0; first < x.columns; first += size) {
      const float normalizer = log_sum_exp(size, warp, [&](Index i) { return x(row, first + i); });
      warp.for_each(size, [&](Index i) { out.put(row, first + i, std::exp(x(row, first + i) - normalizer)); });
    }
  }

  Tensor x;
  Tensor out;
  Index size;
};

/// Turns the gradient of a softmax, whose results are the `shares`, into that of its input.
struct SoftmaxBackward {
  SHOAL_HOST_DEVICE void operator()(Index row, Warp warp) const {
    for (Index first = 0; first < out.columns; first += size) {
      const float mean = warp.sum_of(size, [&](Index i) { return shares(row, first + i) * gradient(row, first + i); });
      warp.for_each(size, [&](Index i) {
        out.put(row, first + i, shares(row, first + i) * (gradient(row, first + i) - mean), adds);
      });
    }
  }

  Tensor shares;
  Tensor gradient;
  Tensor out;
  Index size;
  bool adds;
};

/// Runs `op::LogSumExp`. With the `gradient` of its result, it gives `out` that of its input instead.
struct LogSumExp {
  SHOAL_HOST_DEVICE void operator()(Index row, Warp warp) const {
    const float result = log_sum_exp(x.columns, warp, [&](Index i) { return x(row, i); });
    warp.for_each(out.columns, [&](Index i) {
      out.put(row, i, gradient.data != nullptr ? gradient(row, 0) * std::exp(x(row, i) - result) : result, adds);
    });
  }

  Tensor x;
  Tensor gradient;
  Tensor out;
  bool adds;
};

/// Reads a row of `a` as a matrix [m, inner] and one of `b` as [inner, n], and multiplies them. Either may be stored
/// transposed, which the backward pass needs.
struct BatchedProduct {
  SHOAL_HOST_DEVICE void operator()(Index row, Warp warp) const {
    const Index m = a.columns / inner;
    const Index n = b.columns / inner;
    warp.for_each_sum(
        out.columns, inner,
        [&](Index at, Index k) {
          const Index i = at / n;
          const Index j = at % n;
          return a(row, is_a_transposed ? k * m + i : i * inner + k) *
                 b(row, is_b_transposed ? j * inner + k : k * n + j);
        },
        [&](Index at, float sum) { out.put(row, at, sum, adds); });
  }

  Tensor a;
  Tensor b;
  Tensor out;
  Index inner;
  bool is_a_transposed;
  bool is_b_transposed;
  bool adds;
};

}  // namespace shoal::device
