#pragma once

#include <memory>

#include "operators/tile_state.h"

namespace shoal {

/// Runs one stage of a plan forward and backward, on one thread. It holds what it keeps between the two.
class Operator {
 public:
  /// The operator borrows both arguments.
  Operator(const ExecutionPlan& plan, const ExecutionPlan::Stage& stage)
      : plan_(plan), stage_(stage), node_(plan.graph().nodes()[stage.node]) {}
  virtual ~Operator() = default;

  virtual void forward(TileState& state) = 0;
  /// Adds to the gradients of the operator's parameters, and of those inputs that need one. It is called only if there
  /// are such, and after all readers of the result have added to the result's gradient.
  virtual void backward(TileState& state) = 0;

 protected:
  const ExecutionPlan& plan() const { return plan_; }
  const ExecutionPlan::Stage& stage() const { return stage_; }
  const Node& node() const { return node_; }
  template <typename Op>
  const Op& attributes() const {
    return std::get<Op>(node_.op);
  }
  /// These return the numbers of the nodes whose tensors the operator reads and writes.
  std::size_t input(std::size_t index = 0) const { return node_.inputs[index]; }
  std::size_t result() const { return stage_.output; }
  /// Returns the offset of one of the operator's parameters.
  std::size_t offset(std::size_t parameter = 0) const { return plan_.graph().offset_of(node_, parameter); }

 private:
  const ExecutionPlan& plan_;
  const ExecutionPlan::Stage& stage_;
  const Node& node_;
};

/// Adds `gradient` to that of a node's tensor, which has the same shape, as far as that is needed. It does nothing if
/// the plan has given both one place.
void pass_gradient(TileState& state, kernels::ConstMatrix gradient, std::size_t node);

/// Returns the kernels' `Enum` for one of `names`, which they number in the same order.
template <typename Enum>
Enum enum_named(std::string_view name, std::span<const std::string_view> names) {
  return static_cast<Enum>(std::ranges::find(names, name) - names.begin());
}

// Each of these makes the operator for a stage if it is among those of that file, and returns null otherwise.

std::unique_ptr<Operator> make_lookup_operator(const ExecutionPlan& plan, const ExecutionPlan::Stage& stage);
std::unique_ptr<Operator> make_list_operator(const ExecutionPlan& plan, const ExecutionPlan::Stage& stage);
std::unique_ptr<Operator> make_layer_operator(const ExecutionPlan& plan, const ExecutionPlan::Stage& stage);
std::unique_ptr<Operator> make_batch_norm_operator(const ExecutionPlan& plan, const ExecutionPlan::Stage& stage);
std::unique_ptr<Operator> make_elementwise_operator(const ExecutionPlan& plan, const ExecutionPlan::Stage& stage);
std::unique_ptr<Operator> make_vector_operator(const ExecutionPlan& plan, const ExecutionPlan::Stage& stage);
std::unique_ptr<Operator> make_gather_operator(const ExecutionPlan& plan, const ExecutionPlan::Stage& stage);
std::unique_ptr<Operator> make_piecewise_linear_operator(const ExecutionPlan& plan, const ExecutionPlan::Stage& stage);

/// Makes the one among `Operators` whose `Op` is that of the stage's node, or returns null.
template <typename... Operators>
std::unique_ptr<Operator> make_one_of(const ExecutionPlan& plan, const ExecutionPlan::Stage& stage) {
  const Node& node = plan.graph().nodes()[stage.node];
  std::unique_ptr<Operator> made;
  ((node.as<typename Operators::Op>() != nullptr ? made.reset(new Operators(plan, stage)) : void()), ...);
  return made;
}

}  // namespace shoal
