#include <algorithm>

#include "kernels/column_copy.h"
#include "operators/operator.h"

namespace shoal {
namespace {

/// Runs `op::Gather`, as one copy from each input that it takes columns of.
class GatherOperator final : public Operator {
 public:
  using Op = op::Gather;

  GatherOperator(const ExecutionPlan& plan, const ExecutionPlan::Stage& stage) : Operator(plan, stage) {
    std::vector<std::size_t> starts = {0};
    for (const std::size_t each : node().inputs) starts.push_back(starts.back() + plan.graph().nodes()[each].width);
    std::vector<std::vector<kernels::ColumnCopy::Move>> moves(node().inputs.size());
    for (std::uint32_t to = 0; const std::size_t column : attributes<Op>().columns) {
      const auto index = static_cast<std::size_t>(std::ranges::upper_bound(starts, column) - starts.begin()) - 1;
      moves[index].push_back({static_cast<std::uint32_t>(column - starts[index]), to++});
    }
    for (std::size_t i = 0; i < moves.size(); ++i) {
      if (!moves[i].empty()) sources_.push_back({input(i), kernels::ColumnCopy(moves[i])});
    }
  }

  void forward(TileState& state) override {
    for (const auto& [source, copy] : sources_) copy.forward(state.value(source), state.output(result()));
  }

  void backward(TileState& state) override {
    const kernels::ConstMatrix gradient = state.gradient(result());
    for (const auto& [source, copy] : sources_) {
      if (state.gradient_columns(source) > 0) copy.backward(gradient, state.gradient(source));
    }
  }

 private:
  /// An input, and the copy of its columns into the result.
  struct Source {
    std::size_t node;
    kernels::ColumnCopy copy;
  };

  std::vector<Source> sources_;
};

}  // namespace

std::unique_ptr<Operator> make_gather_operator(const ExecutionPlan& plan, const ExecutionPlan::Stage& stage) {
  return make_one_of<GatherOperator>(plan, stage);
}

}  // namespace shoal
