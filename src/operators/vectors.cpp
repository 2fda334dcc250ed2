#include <algorithm>
#include <cmath>

#include "kernels/interaction.h"
#include "kernels/softmax.h"
#include "operators/operator.h"

// These operators read a row as several vectors, or as a matrix.

namespace shoal {
namespace {

using kernels::ConstMatrix;
using kernels::Matrix;

/// Sets `out` to the sum of the vectors in each row of `x`, which are as wide as `out`.
void sum_vectors(ConstMatrix x, Matrix out) {
  for (std::size_t row = 0; row < out.rows; ++row) std::fill_n(out.row(row), out.columns, 0.0F);
  for (std::size_t first = 0; first < x.columns; first += out.columns)
    kernels::copy_or_add(x.rows, {x.slice(first, out.columns)}, true, {out});
}

/// Returns the logarithm of the sum of the values' exponentials, without overflow.
float log_sum_exp(std::span<const float> values) {
  const float most = std::ranges::max(values);
  float sum = 0;
  for (const float value : values) sum += std::exp(value - most);
  return most + std::log(sum);
}

/// Runs `op::Sum`.
class SumOperator final : public Operator {
 public:
  using Op = op::Sum;
  using Operator::Operator;

  void forward(TileState& state) override { sum_vectors(state.value(input()), state.output(result())); }

  void backward(TileState& state) override {
    const ConstMatrix gradient = state.gradient(result());
    const auto [out, adds] = state.gradient_target(input(), state.value(input()).columns);
    for (std::size_t first = 0; first < out.columns; first += gradient.columns)
      kernels::copy_or_add(out.rows, {gradient}, adds, {out.slice(first, gradient.columns)});
  }
};

/// Runs an `op::PairSum` that is fused into no lookup.
class PairSumOperator final : public Operator {
 public:
  using Op = op::PairSum;
  using Operator::Operator;

  void forward(TileState& state) override {
    const ConstMatrix x = state.value(input());
    const std::size_t size = attributes<Op>().size;
    const Matrix sums = sums_.resize(x.rows, size);
    const Matrix products = scratch_.resize(x.rows, size);
    for (const Matrix each : {sums, products}) std::fill_n(each.data, each.rows * each.stride, 0.0F);
    // Each vector is multiplied by the sum of all before it. The usual difference of squares would cancel digits.
    for (std::size_t first = 0; first < x.columns; first += size) {
      kernels::multiply_add(x.rows, {x.slice(first, size)}, {sums}, true, {products});
      kernels::copy_or_add(x.rows, {x.slice(first, size)}, true, {sums});
    }
    kernels::copy_or_add(x.rows, {products}, false, {state.output(result())});
  }

  void backward(TileState& state) override {
    const ConstMatrix x = state.value(input());
    const ConstMatrix gradient = state.gradient(result());
    const std::size_t size = attributes<Op>().size;
    const auto [out, adds] = state.gradient_target(input(), x.columns);
    // A vector's gradient is that of the result times the sum of the other vectors.
    const Matrix negated = scratch_.resize(x.rows, 1);
    kernels::multiply_add(x.rows, {gradient}, kernels::constant(-1), false, {negated});
    kernels::multiply_add(x.rows, {x}, {negated}, adds, {out});
    for (std::size_t first = 0; first < x.columns; first += size)
      kernels::multiply_add(x.rows, {sums_.view()}, {gradient}, true, {out.slice(first, size)});
  }

 private:
  Workspace sums_;
  Workspace scratch_;
};

/// Runs `op::PairDots`.
class PairDotsOperator final : public Operator {
 public:
  using Op = op::PairDots;
  using Operator::Operator;

  void forward(TileState& state) override {
    if (node().width > 0) kernels::pair_dots(state.value(input()), attributes<Op>().size, state.output(result()));
  }

  void backward(TileState& state) override {
    kernels::pair_dots_backward(state.value(input()), attributes<Op>().size, state.gradient(result()),
                                state.gradient(input()));
  }
};

/// Runs `op::Softmax`.
class SoftmaxOperator final : public Operator {
 public:
  using Op = op::Softmax;
  using Operator::Operator;

  void forward(TileState& state) override {
    const ConstMatrix x = state.value(input());
    const Matrix out = state.output(result());
    const std::size_t size = attributes<Op>().size;
    for (std::size_t row = 0; row < x.rows; ++row) {
      for (std::size_t first = 0; first < x.columns; first += size)
        kernels::softmax({x.row(row) + first, size}, out.row(row) + first);
    }
  }

  void backward(TileState& state) override {
    const ConstMatrix shares = state.value(result());
    const ConstMatrix gradient = state.gradient(result());
    const Matrix out = state.gradient(input());
    const std::size_t size = attributes<Op>().size;
    for (std::size_t row = 0; row < out.rows; ++row) {
      for (std::size_t first = 0; first < out.columns; first += size) {
        float mean = 0;
        for (std::size_t i = first; i < first + size; ++i) mean += shares.row(row)[i] * gradient.row(row)[i];
        for (std::size_t i = first; i < first + size; ++i)
          out.row(row)[i] += shares.row(row)[i] * (gradient.row(row)[i] - mean);
      }
    }
  }
};

/// Runs `op::LogSumExp`.
class LogSumExpOperator final : public Operator {
 public:
  using Op = op::LogSumExp;
  using Operator::Operator;

  void forward(TileState& state) override {
    const ConstMatrix x = state.value(input());
    const Matrix out = state.output(result());
    for (std::size_t row = 0; row < x.rows; ++row) *out.row(row) = log_sum_exp({x.row(row), x.columns});
  }

  void backward(TileState& state) override {
    const ConstMatrix x = state.value(input());
    const ConstMatrix sums = state.value(result());
    const ConstMatrix gradient = state.gradient(result());
    const Matrix out = state.gradient(input());
    for (std::size_t row = 0; row < x.rows; ++row) {
      for (std::size_t i = 0; i < x.columns; ++i)
        out.row(row)[i] += *gradient.row(row) * std::exp(x.row(row)[i] - *sums.row(row));
    }
  }
};

/// Runs `op::BatchedProduct`. Line i of a row's result is the sum over k of a[i, k] times line k of b.
class BatchedProductOperator final : public Operator {
 public:
  using Op = op::BatchedProduct;
  using Operator::Operator;

  void forward(TileState& state) override {
    const ConstMatrix a = state.value(input(0));
    const ConstMatrix b = state.value(input(1));
    const Matrix out = state.output(result());
    for_each_term(state, [&](std::size_t of_a, std::size_t of_b, std::size_t of_result, std::size_t n) {
      kernels::multiply_add(out.rows, {b.slice(of_b, n)}, {a.slice(of_a, 1)}, of_b > 0, {out.slice(of_result, n)});
    });
  }

  void backward(TileState& state) override {
    const ConstMatrix a = state.value(input(0));
    const ConstMatrix b = state.value(input(1));
    const ConstMatrix gradient = state.gradient(result());
    if (state.gradient_columns(input(0)) > 0) {
      const TileState::GradientTarget target = state.gradient_target(input(0), a.columns);
      for_each_term(state, [&](std::size_t of_a, std::size_t of_b, std::size_t of_result, std::size_t n) {
        kernels::multiply_add(a.rows, {gradient.slice(of_result, n)}, {b.slice(of_b, n)}, target.adds,
                              {target.matrix.slice(of_a, 1)});
      });
    }
    if (state.gradient_columns(input(1)) > 0) {
      const TileState::GradientTarget target = state.gradient_target(input(1), b.columns);
      for_each_term(state, [&](std::size_t of_a, std::size_t of_b, std::size_t of_result, std::size_t n) {
        kernels::multiply_add(a.rows, {gradient.slice(of_result, n)}, {a.slice(of_a, 1)}, target.adds || of_result > 0,
                              {target.matrix.slice(of_b, n)});
      });
    }
  }

 private:
  /// Calls `use` with the column of each a[i, k], the first columns of line k of b and of line i of the result, and the
  /// length n of those lines.
  template <typename Use>
  void for_each_term(const TileState& state, const Use& use) const {
    const std::size_t inner = attributes<Op>().inner;
    const std::size_t n = state.value(input(1)).columns / inner;
    for (std::size_t at = 0; at < state.value(input(0)).columns; ++at) use(at, at % inner * n, at / inner * n, n);
  }
};

}  // namespace

std::unique_ptr<Operator> make_vector_operator(const ExecutionPlan& plan, const ExecutionPlan::Stage& stage) {
  return make_one_of<SumOperator, PairSumOperator, PairDotsOperator, SoftmaxOperator, LogSumExpOperator,
                     BatchedProductOperator>(plan, stage);
}

}  // namespace shoal
