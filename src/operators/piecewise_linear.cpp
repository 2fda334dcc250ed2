#include <algorithm>
#include <vector>

#include "kernels/interpolation.h"
#include "operators/operator.h"

namespace shoal {
namespace {

/// Runs `op::PiecewiseLinear`. It sums the slopes once in a tile, so a value costs the same for any number of knots.
class PiecewiseLinearOperator final : public Operator {
 public:
  using Op = op::PiecewiseLinear;

  PiecewiseLinearOperator(const ExecutionPlan& plan, const ExecutionPlan::Stage& stage)
      : Operator(plan, stage),
        curves_{plan.graph().nodes()[input()].width, attributes<Op>().points, attributes<Op>().size},
        factor_(static_cast<float>(attributes<Op>().factor)),
        sums_(curves_.count * curves_.points * curves_.size) {}

  void forward(TileState& state) override {
    kernels::sum_slopes(curves_, state.weights() + offset(), factor_, sums_.data());
    kernels::interpolate(curves_, sums_.data(), state.value(input()), state.output(result()));
  }

  void backward(TileState& state) override {
    std::ranges::fill(sums_, 0.0F);
    kernels::interpolate_backward(curves_, state.value(input()), state.gradient(result()), sums_.data());
    kernels::sum_slopes_backward(curves_, sums_.data(), factor_, state.weight_gradients() + offset());
  }

 private:
  kernels::Curves curves_;
  float factor_;
  std::vector<float> sums_;  ///< These are the embeddings at the whole positions, and then their gradients.
};

}  // namespace

std::unique_ptr<Operator> make_piecewise_linear_operator(const ExecutionPlan& plan, const ExecutionPlan::Stage& stage) {
  return make_one_of<PiecewiseLinearOperator>(plan, stage);
}

}  // namespace shoal
