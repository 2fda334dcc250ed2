#pragma once

#include "device/pass.h"

// Each operator of a graph has a forward and a backward pass on a device, which give the launcher their work. They
// follow the rules that operators/operator.h sets for the CPU.

namespace shoal::device {

/// Gives one stage's operator its tensors.
struct StageView {
  const Node& node() const { return pass.model().graph().nodes()[stage.node]; }
  std::size_t input_node(std::size_t index = 0) const { return node().inputs[index]; }
  Tensor input(std::size_t index = 0) const { return pass.value(input_node(index)); }
  Tensor result() const { return pass.value(stage.output); }
  Tensor gradient() const { return pass.gradient(stage.output); }
  bool needs_gradient(std::size_t index = 0) const { return pass.gradient_columns(input_node(index)) > 0; }
  Pass::GradientTarget target(std::size_t index = 0) const { return pass.gradient_target(input_node(index)); }
  void add(const RowKernel& kernel) const { pass.launcher().add(kernel); }

  Pass& pass;
  const ExecutionPlan::Stage& stage;
};

/// These run one stage. A stage that the plan has fused into a lookup is run on its own.
void run_forward(const StageView& view);
void run_backward(const StageView& view);

// The operators with parameters are in layers.cpp.
void forward(const op::Linear& linear, const StageView& view);
void backward(const op::Linear& linear, const StageView& view);
void forward(const op::OutputBias& bias, const StageView& view);
void backward(const op::OutputBias& bias, const StageView& view);
void forward(const op::BatchNorm& norm, const StageView& view);
void backward(const op::BatchNorm& norm, const StageView& view);
void forward(const op::PiecewiseLinear& knots, const StageView& view);
void backward(const op::PiecewiseLinear& knots, const StageView& view);

/// Applies a dropout's mask to `values`, if the pass has noise.
void apply_dropout(const op::Dropout& dropout, const StageView& view, const Tensor& values);

}  // namespace shoal::device
