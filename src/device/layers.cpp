// These are the operators that have parameters.

#include "device/operators.h"

namespace shoal::device {
namespace {

constexpr kernels::Activation kRelu = kernels::Activation::kRelu;

float* floats_of(const Tensor& tensor) { return static_cast<float*>(tensor.data); }

/// Returns a linear layer's input as a product needs it: aligned, padded, and in the precision of the weights. An input
/// that does not lie so has a copy, which the forward pass `fills`.
Tensor operand_of(const StageView& view, bool fills) {
  if (const std::optional<Tensor> padded = view.pass.padded_value(view.input_node())) return *padded;
  const Tensor x = view.input();
  const Tensor copy = view.pass.scratch_tensor(view.node(), 0, round_up(x.columns, Pass::kLineValues),
                                               view.pass.precision() == Precision::kBf16);
  if (fills) view.add(MultiplyAdd::copy(x, false, copy.slice(0, x.columns)));
  return copy;
}

Product product_of(const StageView& view, const Tensor& a, const Tensor& b, const Tensor& out) {
  return {.a = a, .b = b, .out = out, .n = out.columns, .allows_tf32 = view.pass.precision() == Precision::kTf32};
}

/// Multiplies a linear layer's input by its weights. Returns whether the product has taken in the bias and any ReLU.
bool multiply_by_weights(const op::Linear& linear, const StageView& view) {
  Pass& pass = view.pass;
  const Tensor out = view.result();
  if (view.input().columns == 0) return view.add(MultiplyAdd::clear(out)), false;
  if (!is_product(pass.model().graph(), view.node())) {
    for (Index i = 0; i < out.columns; ++i)
      view.add(SumProducts::of(view.input(), pass.parameter(view.node()).repeated(i), false, out.slice(i, 1)));
    return false;
  }
  Product product = product_of(view, operand_of(view, true), pass.operand(view.node()), out);
  product.m = pass.lines(view.node());
  product.k = product.a.columns;
  product.is_b_transposed = true;
  if (linear.has_bias && out.is_aligned(8)) {
    product.bias = pass.operand(view.node(), 1).data;
    product.has_relu = view.stage.has_relu;
  }
  pass.launcher().flush().multiply(Stream::kMain, product);
  return product.bias != nullptr;
}

void products_backward(const StageView& view, const Tensor& gradient) {
  Pass& pass = view.pass;
  const Index lines = pass.lines(view.node());
  const Tensor x = operand_of(view, false);
  view.add(ClearPadding{gradient, pass.batch().step(), lines, pass.rows()});
  const std::size_t columns = pass.gradient_columns(view.input_node());
  const auto [target, adds] = columns > 0 ? pass.gradient_target(view.input_node(), columns) : Pass::GradientTarget();
  Device& device = pass.launcher().fork();

  if (columns > 0) {
    // The columns that padding adds are zeros, or are a gradient that nothing reads.
    const bool is_padded = pass.padded_value(view.input_node()).has_value();
    Product of_input = product_of(view, gradient, pass.operand(view.node()),
                                  target.slice(0, is_padded ? round_up(columns, 8) : columns));
    of_input.m = lines;
    of_input.k = gradient.columns;
    of_input.adds = adds;
    device.multiply(Stream::kMain, of_input);
  }
  Product of_weights = product_of(view, gradient, x, pass.parameter_gradient(view.node()).slice(0, x.columns));
  of_weights.m = gradient.columns;
  of_weights.k = lines;
  of_weights.is_a_transposed = true;
  device.multiply(Stream::kProducts, of_weights);
}

void few_outputs_backward(const StageView& view, const Tensor& gradient) {
  Pass& pass = view.pass;
  if (view.input().columns == 0) return;
  pass.launcher().add_line_sum(gradient, view.input(), pass.parameter_gradient(view.node()));
  if (!view.needs_gradient()) return;
  const auto [out, adds] = pass.gradient_target(view.input_node(), pass.gradient_columns(view.input_node()));
  for (Index i = 0; i < gradient.columns; ++i) {
    const Tensor weights = pass.parameter(view.node()).repeated(i).slice(0, out.columns);
    view.add(MultiplyAdd::of(weights, gradient.slice(i, 1), adds || i > 0, out));
  }
}

const op::Dropout* fused_dropout(const StageView& view) {
  return view.stage.dropout ? view.pass.model().graph().nodes()[*view.stage.dropout].as<op::Dropout>() : nullptr;
}

/// Takes the result's gradient back through any ReLU and dropout that are fused into the stage.
void relu_backward(const StageView& view, const Tensor& gradient) {
  if (!view.stage.has_relu) return;
  // What dropout has dropped is 0, as is what the ReLU has cut off.
  const op::Dropout* dropout = fused_dropout(view);
  const float scale = dropout != nullptr ? 1 / (1 - static_cast<float>(dropout->probability)) : 1;
  view.add(Activate::backward(kRelu, view.result(), gradient, scale));
}

/// The memory that a batch normalization keeps between its passes.
struct NormState {
  explicit NormState(const StageView& view)
      : units(view.result().columns),
        parameters(all_four([&](std::size_t i) { return view.pass.parameter(view.node(), i); })),
        normalized(view.pass.scratch_tensor(view.node(), 0, units)),
        sums(view.pass.scratch<double>(view.node(), 1, 2 * units + 1)),
        statistics(view.pass.scratch<UnitStatistics>(view.node(), 2, units)) {}

  static NormParameters all_four(const std::function<Tensor(std::size_t)>& get) {
    return {floats_of(get(0)), floats_of(get(1)), floats_of(get(2)), floats_of(get(3))};
  }

  /// Sums `a`, and its product with `b`, over the rows of all workers.
  void sum_over_batch(Pass& pass, const Tensor& a, const Tensor& b) const {
    pass.launcher().flush().launch(Stream::kMain, units, SumUnits{a, b, pass.batch().step(), sums});
    pass.model().all_reduce(Reduction::kDoubleSum, sums, 2 * units + 1);
  }

  Index units;
  NormParameters parameters;
  Tensor normalized;
  double* sums;
  UnitStatistics* statistics;
};

kernels::Curves curves_of(const op::PiecewiseLinear& knots, const StageView& view) {
  return {view.input().columns, knots.points, knots.size};
}

}  // namespace

void forward(const op::Linear& linear, const StageView& view) {
  const Tensor out = view.result();
  if (!multiply_by_weights(linear, view) && linear.has_bias) {
    view.add(MultiplyAdd::copy(view.pass.parameter(view.node(), 1).repeated(), true, out));
    if (view.stage.has_relu) view.add(Activate::forward(kRelu, out, out));
  }
  if (const op::Dropout* dropout = fused_dropout(view)) apply_dropout(*dropout, view, out);
}

void backward(const op::Linear& linear, const StageView& view) {
  Pass& pass = view.pass;
  const Tensor gradient = view.gradient();
  relu_backward(view, gradient);
  if (linear.has_bias) pass.launcher().add_line_sum(gradient, {}, pass.parameter_gradient(view.node(), 1));
  is_product(pass.model().graph(), view.node()) ? products_backward(view, gradient)
                                                : few_outputs_backward(view, gradient);
}

void forward(const op::OutputBias& /*bias*/, const StageView& view) {
  view.add(MultiplyAdd::copy(view.input(), false, view.result()));
  view.add(MultiplyAdd::copy(view.pass.parameter(view.node()).repeated(), true, view.result()));
}

void backward(const op::OutputBias& /*bias*/, const StageView& view) {
  view.pass.launcher().add_line_sum(view.gradient(), {}, view.pass.parameter_gradient(view.node()));
  view.pass.pass_gradient(view.gradient(), view.input_node());
}

void forward(const op::BatchNorm& /*norm*/, const StageView& view) {
  const NormState norm(view);
  const bool trains = view.pass.noise().has_value();
  if (trains) norm.sum_over_batch(view.pass, view.input(), view.input());
  view.pass.launcher().flush().launch(
      Stream::kMain, norm.units,
      FindStatistics{norm.parameters, trains ? norm.sums : nullptr, norm.statistics, norm.units});
  view.add(Normalize{view.input(), norm.normalized, view.result(), norm.statistics, norm.parameters.weight,
                     norm.parameters.bias, false});
  if (view.stage.has_relu) view.add(Activate::forward(kRelu, view.result(), view.result()));
  if (const op::Dropout* dropout = fused_dropout(view)) apply_dropout(*dropout, view, view.result());
}

void backward(const op::BatchNorm& /*norm*/, const StageView& view) {
  const NormState norm(view);
  const Tensor gradient = view.gradient();
  relu_backward(view, gradient);
  norm.sum_over_batch(view.pass, gradient, norm.normalized);
  const NormParameters gradients =
      NormState::all_four([&](std::size_t i) { return view.pass.parameter_gradient(view.node(), i); });
  view.pass.launcher().flush().launch(
      Stream::kMain, norm.units,
      FindNormGradients{norm.parameters, gradients, view.pass.batch().step(), norm.sums, norm.statistics, norm.units});
  view.add(Normalize{{}, norm.normalized, gradient, norm.statistics, norm.parameters.weight, nullptr, true});
  view.pass.pass_gradient(gradient, view.input_node());
}

void forward(const op::PiecewiseLinear& knots, const StageView& view) {
  const Tensor slopes = view.pass.parameter(view.node());
  auto* points = view.pass.scratch<float>(view.node(), 0, slopes.columns);
  // This reads only the weights, so it may go ahead of the row kernels that wait.
  view.pass.model().device->launch(
      Stream::kMain, slopes.columns,
      SumSlopes{curves_of(knots, view), floats_of(slopes), points, static_cast<float>(knots.factor)});
  view.add(Interpolate{view.input(), view.result(), static_cast<Index>(knots.points), static_cast<Index>(knots.size),
                       points});
}

void backward(const op::PiecewiseLinear& knots, const StageView& view) {
  Pass& pass = view.pass;
  const Tensor slopes = pass.parameter_gradient(view.node());
  auto* sums = pass.scratch<std::int64_t>(view.node(), 1, slopes.columns);
  view.add(Interpolate{view.input(), view.gradient(), static_cast<Index>(knots.points), static_cast<Index>(knots.size),
                       nullptr, sums, pass.fixed_point()});
  Device& device = pass.launcher().fork();
  device.launch(Stream::kSums, slopes.columns,
                SumSlopesBackward{curves_of(knots, view), pass.fixed_point(), sums, floats_of(slopes),
                                  static_cast<float>(knots.factor)});
  device.clear(Stream::kSums, sums, slopes.columns * sizeof(std::int64_t));
}

}  // namespace shoal::device
