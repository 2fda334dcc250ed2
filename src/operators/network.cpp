#include "operators/network.h"

#include "operators/operator.h"
#include "operators/shared_inputs.h"
#include "shoal/error.h"

namespace shoal {
namespace {

std::unique_ptr<Operator> make_operator(const ExecutionPlan& plan, const ExecutionPlan::Stage& stage) {
  for (const auto make :
       {make_lookup_operator, make_layer_operator, make_batch_norm_operator, make_elementwise_operator,
        make_vector_operator, make_piecewise_linear_operator, make_gather_operator, make_list_operator}) {
    if (std::unique_ptr<Operator> made = make(plan, stage)) return made;
  }
  throw Error("the graph has an operator that the CPU cannot run.");
}

}  // namespace

NetworkRunner::NetworkRunner(const Network& network, Precision precision)
    : plan_(network.plan()),
      state_(std::make_unique<TileState>(plan_, precision)),
      shared_(std::make_unique<SharedInputs>(plan_)) {
  for (const ExecutionPlan::Stage& stage : plan_.stages()) operators_.push_back(make_operator(plan_, stage));
}

NetworkRunner::~NetworkRunner() = default;

void NetworkRunner::forward(const float* weights, const Tile& tile, float* outputs) {
  state_->begin_forward(weights, tile);
  if (tile.has_shared_inputs) {
    shared_->forward(operators_, *state_);
  } else {
    for (const std::unique_ptr<Operator>& each : operators_) each->forward(*state_);
  }
  const kernels::ConstMatrix last = state_->value(plan_.graph().nodes().size() - 1);
  kernels::copy_or_add(last.rows, {last}, false, {{outputs, last.rows, last.columns, last.columns}});
}

void NetworkRunner::backward(const Tile& tile, const float* output_gradients, float* gradients,
                             std::span<float* const> row_gradients) {
  const std::vector<Node>& nodes = plan_.graph().nodes();
  state_->begin_backward(tile, gradients, row_gradients);
  pass_gradient(*state_, {output_gradients, tile.rows(), nodes.back().width, nodes.back().width}, nodes.size() - 1);
  for (std::size_t i = operators_.size(); i-- > 0;) {
    const ExecutionPlan::Stage& stage = plan_.stages()[i];
    if (state_->gradient_columns(stage.output) == 0) continue;
    // A result that is only detached or compared gets no gradient. Zeros would become NaN where a slope is infinite.
    const bool has_weights = nodes[stage.node].inputs.empty() || nodes[stage.node].parameters.size() > 0;
    if (has_weights || state_->has_gradient(stage.output)) operators_[i]->backward(*state_);
  }
}

}  // namespace shoal
