#include <algorithm>
#include <cmath>

#include "kernels/batched_matmul.h"
#include "kernels/interaction.h"
#include "kernels/reductions.h"
#include "operators/operator.h"

// These operators read a row as several vectors, or as a matrix.

namespace shoal {
namespace {

using kernels::ConstMatrix;
using kernels::Matrix;

/// Returns how an `op::Sum` or an `op::Max` reads the rows of `x`.
kernels::VectorGroups vectors_in(ConstMatrix x, const auto& op) {
  return {op.groups, x.columns / op.groups / op.size, op.size};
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

  void forward(TileState& state) override {
    const ConstMatrix x = state.value(input());
    kernels::sum_vectors(vectors_in(x, attributes<Op>()), x, state.output(result()));
  }

  void backward(TileState& state) override {
    const ConstMatrix gradient = state.gradient(result());
    const auto [out, adds] = state.gradient_target(input(), state.value(input()).columns);
    kernels::sum_vectors_backward(vectors_in(out, attributes<Op>()), gradient, adds, out);
  }
};

/// Runs `op::Max`.
class MaxOperator final : public Operator {
 public:
  using Op = op::Max;
  using Operator::Operator;

  void forward(TileState& state) override {
    const ConstMatrix x = state.value(input());
    kernels::max_vectors(vectors_in(x, attributes<Op>()), x, state.output(result()));
  }

  void backward(TileState& state) override {
    const ConstMatrix x = state.value(input());
    kernels::max_vectors_backward(vectors_in(x, attributes<Op>()), x, state.value(result()), state.gradient(result()),
                                  state.gradient(input()));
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
    kernels::softmax_vectors(attributes<Op>().size, state.value(input()), state.output(result()));
  }

  void backward(TileState& state) override {
    const ConstMatrix gradient = state.gradient(result());
    const auto [out, adds] = state.gradient_target(input(), gradient.columns);
    kernels::softmax_vectors_backward(attributes<Op>().size, state.value(result()), gradient, adds, out);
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

/// Runs `op::BatchedProduct`.
class BatchedProductOperator final : public Operator {
 public:
  using Op = op::BatchedProduct;

  BatchedProductOperator(const ExecutionPlan& plan, const ExecutionPlan::Stage& stage)
      : Operator(plan, stage),
        matmul_({attributes<Op>().groups, outer_extent(0), attributes<Op>().inner, outer_extent(1)}) {}

  void forward(TileState& state) override {
    if (node().width > 0) matmul_.forward(state.value(input(0)), state.value(input(1)), state.output(result()));
  }

  void backward(TileState& state) override {
    const ConstMatrix a = state.value(input(0));
    const ConstMatrix b = state.value(input(1));
    const ConstMatrix gradient = state.gradient(result());
    if (state.gradient_columns(input(0)) > 0) {
      const auto [out, adds] = state.gradient_target(input(0), a.columns);
      matmul_.left_backward(gradient, b, adds, out);
    }
    if (state.gradient_columns(input(1)) > 0) {
      const auto [out, adds] = state.gradient_target(input(1), b.columns);
      matmul_.right_backward(a, gradient, adds, out);
    }
  }

 private:
  /// Returns m for the first input, and n for the second.
  std::size_t outer_extent(std::size_t index) const {
    return plan().graph().nodes()[input(index)].width / attributes<Op>().groups / attributes<Op>().inner;
  }

  kernels::BatchedMatmul matmul_;
};

}  // namespace

std::unique_ptr<Operator> make_vector_operator(const ExecutionPlan& plan, const ExecutionPlan::Stage& stage) {
  return make_one_of<SumOperator, MaxOperator, PairSumOperator, PairDotsOperator, SoftmaxOperator, LogSumExpOperator,
                     BatchedProductOperator>(plan, stage);
}

}  // namespace shoal
