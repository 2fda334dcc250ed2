#include "kernels/functions.h"
#include "operators/operator.h"

// These operators work on their tensors value by value.

namespace shoal {
namespace {

using kernels::ConstMatrix;
using kernels::Matrix;

/// The base of the operators that broadcast their second input to the shape of the first.
class BroadcastingOperator : public Operator {
 public:
  using Operator::Operator;

 protected:
  /// Returns, for each line of the result, the line of the second input that goes with it, or null if it is the same.
  const std::uint32_t* second_lines(const TileState& state) const {
    const std::optional<std::size_t> list = node().list;
    return list && !plan().graph().nodes()[input(1)].list ? state.list(*list).rows.data() : nullptr;
  }

  kernels::IndexedRows<const float> second(const TileState& state) const {
    return {state.value(input(1)), second_lines(state)};
  }

  /// Adds the product of the result's gradient and `factor` to the gradient of the second input.
  void second_backward(TileState& state, ConstMatrix gradient, kernels::IndexedRows<const float> factor) const {
    if (state.gradient_columns(input(1)) == 0) return;
    const std::uint32_t* lines = second_lines(state);
    const auto [out, adds] = lines != nullptr ? TileState::GradientTarget{state.gradient(input(1)), true}
                                              : state.gradient_target(input(1), state.value(input(1)).columns);
    kernels::multiply_add(gradient.rows, {gradient}, factor, adds, {out, lines});
  }
};

/// Runs `op::Add`.
class AddOperator final : public BroadcastingOperator {
 public:
  using Op = op::Add;
  using BroadcastingOperator::BroadcastingOperator;

  void forward(TileState& state) override {
    const Matrix out = state.output(result());
    const ConstMatrix first = state.value(input(0));
    if (first.data != out.data) kernels::copy_or_add(out.rows, {first}, false, {out});
    ones_.resize(out.columns, 1);
    if (second(state).matrix.columns == out.columns) return kernels::copy_or_add(out.rows, second(state), true, {out});
    kernels::multiply_add(out.rows, {{ones_.data(), 1, out.columns, 0}}, second(state), true, {out});
  }

  void backward(TileState& state) override {
    const ConstMatrix gradient = state.gradient(result());
    pass_gradient(state, gradient, input(0));
    second_backward(state, gradient, kernels::constant(1));
  }

 private:
  std::vector<float> ones_;
};

/// Runs `op::Multiply`.
class MultiplyOperator final : public BroadcastingOperator {
 public:
  using Op = op::Multiply;
  using BroadcastingOperator::BroadcastingOperator;

  void forward(TileState& state) override {
    const Matrix out = state.output(result());
    kernels::multiply_add(out.rows, {state.value(input(0))}, second(state), false, {out});
  }

  void backward(TileState& state) override {
    const ConstMatrix gradient = state.gradient(result());
    if (state.gradient_columns(input(0)) > 0) {
      const auto [out, adds] = state.gradient_target(input(0), gradient.columns);
      kernels::multiply_add(out.rows, {gradient}, second(state), adds, {out});
    }
    second_backward(state, gradient, {state.value(input(0))});
  }
};

/// Runs `op::Scale`.
class ScaleOperator final : public Operator {
 public:
  using Op = op::Scale;
  using Operator::Operator;

  void forward(TileState& state) override {
    const Matrix out = state.output(result());
    kernels::multiply_add(out.rows, {state.value(input())}, kernels::constant(factor()), false, {out});
  }

  void backward(TileState& state) override {
    const ConstMatrix gradient = state.gradient(result());
    const auto [out, adds] = state.gradient_target(input(), gradient.columns);
    kernels::multiply_add(out.rows, {gradient}, kernels::constant(factor()), adds, {out});
  }

 private:
  float factor() const { return static_cast<float>(attributes<Op>().factor); }
};

/// Runs `op::Function`.
class FunctionOperator final : public Operator {
 public:
  using Op = op::Function;
  static_assert(kernels::Function::kKinds == op::kFunctions.size());

  FunctionOperator(const ExecutionPlan& plan, const ExecutionPlan::Stage& stage)
      : Operator(plan, stage),
        function_{enum_named<kernels::Function::Kind>(attributes<Op>().function, op::kFunctions),
                  static_cast<float>(attributes<Op>().constant)} {}

  void forward(TileState& state) override {
    kernels::apply_function(function_, state.value(input()), state.output(result()));
  }

  void backward(TileState& state) override {
    const ConstMatrix gradient = state.gradient(result());
    const auto [out, adds] = state.gradient_target(input(), gradient.columns);
    kernels::function_backward(function_, state.value(input()), state.value(result()), gradient, adds, out);
  }

 private:
  kernels::Function function_;
};

/// Runs `op::Mask`.
class MaskOperator final : public Operator {
 public:
  using Op = op::Mask;
  using Operator::Operator;

  void forward(TileState& state) override {
    kernels::apply_mask(state.value(input(0)), state.value(input(1)), false, state.output(result()));
  }

  void backward(TileState& state) override {
    const ConstMatrix gradient = state.gradient(result());
    const auto [out, adds] = state.gradient_target(input(0), gradient.columns);
    kernels::apply_mask(gradient, state.value(input(1)), adds, out);
  }
};

/// Runs `op::Concat`, which copies only the inputs that the plan has not placed within the result.
class ConcatOperator final : public Operator {
 public:
  using Op = op::Concat;

  ConcatOperator(const ExecutionPlan& plan, const ExecutionPlan::Stage& stage) : Operator(plan, stage) {
    const ExecutionPlan::Tensor& whole = plan.tensor(result());
    std::size_t first = 0;
    for (const std::size_t part : node().inputs) {
      const std::size_t width = plan.graph().nodes()[part].width;
      const bool is_in_place = plan.tensor(part).block == whole.block && plan.tensor(part).first == whole.first + first;
      if (!is_in_place && width > 0) copies_.push_back({part, first, width});
      first += width;
    }
  }

  void forward(TileState& state) override {
    const Matrix out = state.output(result());
    for (const auto [part, first, width] : copies_)
      kernels::copy_or_add(out.rows, {state.value(part)}, false, {out.slice(first, width)});
  }

  void backward(TileState& state) override {
    for (const auto [part, first, width] : copies_) {
      if (state.gradient_columns(part) > 0) pass_gradient(state, state.gradient(result()).slice(first, width), part);
    }
  }

 private:
  /// An input that is copied, and its columns in the result.
  struct Copy {
    std::size_t part;
    std::size_t first;
    std::size_t width;
  };

  std::vector<Copy> copies_;
};

/// Runs `op::ListSum`.
class ListSumOperator final : public Operator {
 public:
  using Op = op::ListSum;
  using Operator::Operator;

  void forward(TileState& state) override {
    const Matrix out = state.output(result());
    const ConstMatrix lines = state.value(input());
    for (std::size_t row = 0; row < out.rows; ++row) std::fill_n(out.row(row), out.columns, 0.0F);
    kernels::copy_or_add(lines.rows, {lines}, true, {out, rows(state)});
  }

  void backward(TileState& state) override {
    const ConstMatrix gradient = state.gradient(result());
    const auto [out, adds] = state.gradient_target(input(), gradient.columns);
    kernels::copy_or_add(out.rows, {gradient, rows(state)}, adds, {out});
  }

 private:
  const std::uint32_t* rows(const TileState& state) const {
    return state.list(plan().graph().nodes()[input()].list.value_or(0)).rows.data();
  }
};

}  // namespace

void pass_gradient(TileState& state, ConstMatrix gradient, std::size_t node) {
  if (state.gradient_columns(node) == 0) return;
  const auto [out, adds] = state.gradient_target(node, state.gradient_columns(node));
  if (out.data != gradient.data) kernels::copy_or_add(out.rows, {gradient.left(out.columns)}, adds, {out});
}

std::unique_ptr<Operator> make_elementwise_operator(const ExecutionPlan& plan, const ExecutionPlan::Stage& stage) {
  return make_one_of<AddOperator, MultiplyOperator, ScaleOperator, FunctionOperator, MaskOperator, ConcatOperator,
                     ListSumOperator>(plan, stage);
}

}  // namespace shoal
