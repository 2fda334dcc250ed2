#include "train/captured_training.h"

#include "model/table_keys.h"
#include "shoal/error.h"
#include "state/snapshot.h"

namespace shoal {
namespace {

OptimizerStack::Part part_for(std::size_t begin, const CapturedTraining::Update& update, const Optimizer& usual) {
  if (!update.rate) return {begin, usual.with_penalty(update.l2)};
  return {begin, Optimizer({.name = "sgd", .lr = update.rate}, Optimizer::Part::kDense), true};
}

Graph without_dropout(const Graph& graph) {
  Graph result(graph.inputs());
  for (const Node& node : graph.nodes())
    result.add(node.as<op::Dropout>() != nullptr ? op::Any(op::Dropout{}) : node.op, node.inputs);
  return result;
}

}  // namespace

OptimizerStack CapturedTraining::layer_optimizers(const TrainOptions& options) const {
  const Optimizer usual(options.optimizer, Optimizer::Part::kDense);
  std::vector<OptimizerStack::Part> parts;
  for (const Parameter& each : first->network->layout().parameters())
    parts.push_back(part_for(each.offset, layers.at(each.name), usual));
  return parts.empty() ? OptimizerStack(usual) : OptimizerStack(std::move(parts));
}

std::vector<TableSpec> CapturedTraining::table_specs(const TrainOptions& options) const {
  const Optimizer usual(options.sparse_optimizer, Optimizer::Part::kSparse);
  std::vector<TableSpec> specs;
  for (std::size_t table = 0; table < tables.size(); ++table) {
    std::vector<OptimizerStack::Part> parts;
    for (const auto& [begin, update] : tables[table]) parts.push_back(part_for(begin, update, usual));
    specs.push_back({builtin_table_name(table),
                     {.width = first->network->graph().table_width(table), .policy = TablePolicy(options.tables)},
                     OptimizerStack(std::move(parts))});
  }
  return specs;
}

TrialPass run_trial_pass(const FrozenModel& model, const Rows& rows, bool is_training,
                         std::span<const float> output_gradients) {
  const Range all{0, rows.size()};
  std::vector<TableKeys> keys = TableKeys::all_of(model);
  std::vector<Lookup> lookups(keys.size());
  std::vector<const Lookup*> addresses;
  for (std::size_t i = 0; i < keys.size(); ++i) {
    keys[i].look_up_for_scoring(rows, all, model.tables[i], lookups[i]);
    addresses.push_back(&lookups[i]);
  }
  std::vector<TableInput> inputs;
  Tile tile = make_tile(rows, all, keys, addresses, inputs);
  const std::vector<std::uint32_t> places(rows.size());
  if (is_training) tile.noise = DropoutSeeds{Random(0, Stream::kDropout), places.data()};

  const Network network(without_dropout(model.network->graph()));
  NetworkRunner runner(network, Precision::kFp32);
  TrialPass pass{std::vector<float>(rows.size() * network.graph().outputs()), model};
  runner.forward(model.weights.data(), tile, pass.outputs.data());
  if (output_gradients.empty()) return pass;
  if (output_gradients.size() != pass.outputs.size()) throw InputError("each output needs a gradient.");

  std::ranges::fill(pass.gradients.weights, 0.0F);
  std::vector<std::vector<float>> of_rows;
  std::vector<float*> row_gradients;
  row_gradients.reserve(keys.size());
  for (std::size_t i = 0; i < keys.size(); ++i)
    row_gradients.push_back(of_rows.emplace_back(lookups[i].keys().size() * model.tables[i].width()).data());
  runner.backward(tile, output_gradients.data(), pass.gradients.weights.data(), row_gradients);
  for (std::size_t i = 0; i < keys.size(); ++i)
    pass.gradients.tables[i] = FrozenTable::from_rows(lookups[i].keys(), of_rows[i], {model.tables[i].width()});
  return pass;
}

}  // namespace shoal
