#include "kernels/layers.h"

#include <algorithm>

#include "kernels/small_matmul.h"
#include "operators/dropout_mask.h"
#include "operators/operator.h"
#include "operators/shared_inputs.h"

// These operators are the parts of a dense layer: its product, its activation and its dropout.

namespace shoal {
namespace {

using kernels::ConstMatrix;
using kernels::Matrix;

/// Returns a vector of weights or of their gradients as a matrix with the same values in every line.
template <typename T>
kernels::IndexedRows<T> repeated(T* vector, std::size_t size) {
  return {kernels::repeated_row(vector, size)};
}

/// Runs `op::Linear`, together with the ReLU and the dropout that are fused into it. Each group is a line of its
/// products.
class LinearOperator final : public Operator {
 public:
  using Op = op::Linear;

  LinearOperator(const ExecutionPlan& plan, const ExecutionPlan::Stage& stage)
      : Operator(plan, stage),
        groups_(attributes<Op>().groups),
        inputs_(plan.graph().nodes()[input()].width / groups_),
        outputs_(attributes<Op>().outputs),
        gradient_inputs_(plan.tensor(input()).gradient_columns),
        has_bias_(attributes<Op>().has_bias),
        kernel_(outputs_ == 1              ? Kernel::kDots
                : plan.uses_matmul(node()) ? Kernel::kMatmul
                                           : Kernel::kSmall),
        dropout_(plan.graph(), stage.dropout) {
    if (groups_ == 1) find_leading_embeddings();
    // Only all columns of a contiguous tensor can be cut into groups.
    if (groups_ > 1 && gradient_inputs_ > 0) gradient_inputs_ = inputs_;
  }

  void forward(TileState& state) override {
    const Matrix out = state.output(result()).split_rows(groups_);
    if (!state.tile().has_same_weights) {
      const ConstMatrix weights = matrix_in(state.weights());
      forward_weights_.assign({weights, true});
      partly_shared_.forget_weights();
      backward_weights_.assign({weights.left(gradient_inputs_)});
    }
    const float* bias = has_bias_ ? state.weights() + offset(1) : nullptr;
    multiply(state, stage().has_relu ? bias : nullptr, out);
    if (has_bias_ && !stage().has_relu) kernels::copy_or_add(out.rows, repeated(bias, outputs_), true, {out});
    dropout_.draw(state.tile());
    dropout_.apply(state.output(result()));
  }

  void backward(TileState& state) override {
    const Matrix gradient = state.gradient(result()).split_rows(groups_);
    if (stage().has_relu) {
      kernels::relu_backward(gradient, state.value(result()).split_rows(groups_), dropout_.scale(),
                             state.weight_gradients() + offset(1));
    } else if (has_bias_) {
      kernels::copy_or_add(gradient.rows, {gradient}, true, repeated(state.weight_gradients() + offset(1), outputs_));
    }
    const kernels::NonzeroMask* nonzeros = nonzeros_of(state, result(), stage().has_relu);
    weights_backward(state, gradient, nonzeros);
    if (state.tile().on_gradients && !node().shares_parameters) state.tile().on_gradients(offset());
    if (gradient_inputs_ > 0) input_backward(state, gradient, nonzeros);
  }

 private:
  /// One output takes a dot product for each line. A list tensor, or a few outputs, take the kernel for small weights.
  enum class Kernel : std::uint8_t { kDots, kSmall, kMatmul };

  template <typename T>
  kernels::MatrixView<T> matrix_in(T* all) const {
    return {all + offset(), outputs_, inputs_, inputs_};
  }

  /// If the input starts with the embeddings of a whole table, each distinct id need be multiplied only once.
  void find_leading_embeddings() {
    const std::vector<Node>& nodes = plan().graph().nodes();
    const Node* first = &nodes[input()];
    while (first->as<op::Concat>() != nullptr) first = &nodes[first->inputs[0]];
    const auto* lookup = first->as<op::Lookup>();
    leading_table_ = lookup != nullptr ? plan().whole_table(lookup->fields) : std::nullopt;
    if (leading_table_) leading_fields_ = lookup->fields.size();
  }

  /// Returns the mask of a tensor that a ReLU has made, if the products have a use for it.
  const kernels::NonzeroMask* nonzeros_of(TileState& state, std::size_t node, bool follows_relu) const {
    const bool is_of_use = kernel_ == Kernel::kMatmul && groups_ == 1 && state.matmul().skips_zeros();
    return follows_relu && is_of_use ? &state.nonzeros(node) : nullptr;
  }

  void multiply(TileState& state, const float* relu_bias, Matrix out) {
    const ConstMatrix x = state.value(input()).split_rows(groups_);
    if (kernel_ == Kernel::kMatmul) {
      const bool follows_relu = plan().tensor(input()).is_sparse;
      kernels::LeftOperand left{{x}, nonzeros_of(state, input(), follows_relu), {}, follows_relu};
      if (leading_table_) {
        left.embedded = {state.tile().tables[*leading_table_].slots, leading_fields_,
                         plan().graph().embedding_width(*leading_table_)};
      }
      const ColumnFlags* shared = groups_ == 1 ? state.shared_columns(input()) : nullptr;
      if (shared != nullptr && PartlySharedProduct::is_worthwhile(*shared))
        return partly_shared_.multiply(state.matmul(), left, *shared, matrix_in(state.weights()),
                                       {out, false, relu_bias});
      return state.matmul().multiply(left, forward_weights_, {out, false, relu_bias});
    }
    if (kernel_ == Kernel::kDots) {
      std::fill_n(out.data, out.rows, 0.0F);
      kernels::add_row_dots(x, state.weights() + offset(), out.data);
    } else {
      kernels::multiply_small(x, forward_weights_.plain(), false, out);
    }
    if (relu_bias != nullptr) kernels::bias_relu(out, relu_bias);
  }

  void weights_backward(TileState& state, ConstMatrix gradient, const kernels::NonzeroMask* nonzeros) const {
    const ConstMatrix x = state.value(input()).split_rows(groups_);
    const Matrix out = matrix_in(state.weight_gradients());
    const bool adds = !state.tile().is_first || stage().is_shared_later;
    if (kernel_ == Kernel::kMatmul) return state.matmul().multiply({{gradient, true}, nonzeros}, x, {out, adds});
    if (!adds) std::fill_n(out.data, inputs_ * outputs_, 0.0F);
    if (kernel_ == Kernel::kDots) return kernels::add_weighted_rows(x, gradient.data, out.data);
    kernels::add_transposed_product_small(gradient, x, out);
  }

  void input_backward(TileState& state, ConstMatrix gradient, const kernels::NonzeroMask* nonzeros) {
    const auto [whole, adds] = state.gradient_target(input(), groups_ * gradient_inputs_);
    const Matrix out = whole.split_rows(groups_);
    const ConstMatrix weights = backward_weights_.plain();
    if (kernel_ == Kernel::kDots)
      return kernels::multiply_add(out.rows, repeated(weights.data, out.columns), {gradient}, adds, {out});
    if (kernel_ == Kernel::kSmall) return kernels::multiply_small(gradient, weights, adds, out);
    state.matmul().multiply({{gradient}, nonzeros}, backward_weights_, {out, adds});
  }

  std::size_t groups_;
  std::size_t inputs_;  ///< This and the next two count the columns of one group.
  std::size_t outputs_;
  std::size_t gradient_inputs_;
  bool has_bias_;
  Kernel kernel_;
  DropoutMask dropout_;
  std::optional<std::size_t> leading_table_;
  std::size_t leading_fields_ = 0;
  kernels::RightOperand forward_weights_;
  kernels::RightOperand backward_weights_;
  PartlySharedProduct partly_shared_;
};

/// Runs an `op::Parameter` that some reader needs as a copy in each row.
class ParameterOperator final : public Operator {
 public:
  using Op = op::Parameter;
  using Operator::Operator;

  void forward(TileState& state) override {
    const Matrix out = state.output(result());
    kernels::copy_or_add(out.rows, repeated(state.weights() + offset(), out.columns), false, {out});
  }

  void backward(TileState& state) override {
    const ConstMatrix gradient = state.gradient(result());
    kernels::copy_or_add(gradient.rows, {gradient}, true,
                         repeated(state.weight_gradients() + offset(), gradient.columns));
  }
};

/// Runs `op::OutputBias`.
class OutputBiasOperator final : public Operator {
 public:
  using Op = op::OutputBias;
  using Operator::Operator;

  void forward(TileState& state) override {
    const Matrix out = state.output(result());
    kernels::copy_or_add(out.rows, {state.value(input())}, false, {out});
    kernels::copy_or_add(out.rows, repeated(state.weights() + offset(), out.columns), true, {out});
  }

  void backward(TileState& state) override {
    const ConstMatrix gradient = state.gradient(result());
    kernels::copy_or_add(gradient.rows, {gradient}, true,
                         repeated(state.weight_gradients() + offset(), gradient.columns));
    pass_gradient(state, gradient, input());
  }
};

/// Runs an `op::Activation` that is fused into no layer.
class ActivationOperator final : public Operator {
 public:
  using Op = op::Activation;

  ActivationOperator(const ExecutionPlan& plan, const ExecutionPlan::Stage& stage)
      : Operator(plan, stage),
        function_(enum_named<kernels::Activation>(attributes<Op>().function, op::kActivations)) {}

  void forward(TileState& state) override {
    kernels::activate(function_, state.value(input()), state.output(result()));
  }

  void backward(TileState& state) override {
    const Matrix gradient = state.gradient(result());
    kernels::activate_backward(function_, state.value(input()), gradient);
    pass_gradient(state, gradient, input());
  }

 private:
  kernels::Activation function_;
};

/// Runs an `op::Dropout` that is fused into no layer.
class DropoutOperator final : public Operator {
 public:
  using Op = op::Dropout;

  DropoutOperator(const ExecutionPlan& plan, const ExecutionPlan::Stage& stage)
      : Operator(plan, stage), mask_(plan.graph(), stage.node) {}

  void forward(TileState& state) override {
    const Matrix out = state.output(result());
    kernels::copy_or_add(out.rows, {state.value(input())}, false, {out});
    mask_.draw(state.tile());
    mask_.apply(out);
  }

  void backward(TileState& state) override {
    const Matrix gradient = state.gradient(result());
    mask_.apply(gradient);
    pass_gradient(state, gradient, input());
  }

 private:
  DropoutMask mask_;
};

}  // namespace

std::unique_ptr<Operator> make_layer_operator(const ExecutionPlan& plan, const ExecutionPlan::Stage& stage) {
  return make_one_of<LinearOperator, ParameterOperator, OutputBiasOperator, ActivationOperator, DropoutOperator>(plan,
                                                                                                                 stage);
}

}  // namespace shoal
