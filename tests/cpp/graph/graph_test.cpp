// What a graph accepts, and how it is stored.

#include "device/model.h"
#include "graph/graph_json.h"
#include "support/helpers.h"

namespace shoal {
namespace {

/// These are the nodes of `graph_with_inputs`.
enum InputNode : std::uint8_t { kDenseNode, kLayerNode, kSliceNode, kListNode, kEmptyNode };

Graph graph_with_inputs() {
  Graph graph({.dense = 12, .tables = {4}, .fields = {{0, true}}});
  graph.add(op::Dense{});
  graph.add(op::Linear{"layer", 12}, {kDenseNode});
  graph.add(op::Slice{0, 6}, {kLayerNode});
  graph.add(op::ListLookup{0});
  graph.add(op::Slice{0, 0}, {kLayerNode});
  return graph;
}

/// An operator with its inputs, and words of the error that it must give.
struct Refusal {
  op::Any op;
  std::vector<std::size_t> inputs;
  std::string words;
};

TEST(Graph, RefusesAnOperatorThatDoesNotFitItsInputs) {
  constexpr std::size_t kHuge = std::size_t{1} << 62U;
  const std::vector<Refusal> refusals = {
      {op::Linear{.name = "new", .groups = 0}, {kLayerNode}, "its groups"},
      {op::Linear{.name = "new", .groups = 5}, {kLayerNode}, "its groups"},
      {op::Linear{.name = "new", .groups = 2}, {kDenseNode}, "other than the dense values"},
      {op::Linear{.name = "new", .groups = 2}, {kListNode}, "no list"},
      {op::Linear{"layer", 11}, {kLayerNode}, "the shapes of the layer"},
      {op::Linear{"layer", 12, false}, {kLayerNode}, "the shapes of the layer"},
      {op::Linear{"layer", 12}, {kSliceNode}, "the shapes of the layer"},
      {op::BatchNorm{"norm", 2}, {kSliceNode}, "or a slice"},
      {op::BatchNorm{"norm", 1, -1}, {kLayerNode}, "an epsilon"},
      {op::BatchNorm{"layer"}, {kLayerNode}, "a name of its own"},
      {op::Parameter{"layer.bias", 12}, {}, "a name of its own"},
      {op::Parameter{"own", 0}, {}, "a size"},
      {op::Parameter{"own", kHuge}, {}, "would have over"},
      {op::Function{"tan"}, {kLayerNode}, "one of shift"},
      {op::Function{"shift", 1e39}, {kLayerNode}, "a constant"},
      {op::Function{}, {kListNode}, "no list"},
      {op::Mask{}, {kLayerNode, kSliceNode}, "one width"},
      {op::Mask{}, {kListNode, kListNode}, "no list"},
      {op::Sum{4, 2}, {kLayerNode}, "whole vectors"},
      {op::Sum{4, kHuge}, {kEmptyNode}, "would have over"},
      {op::Max{}, {kEmptyNode}, "a vector"},
      {op::BatchedProduct{2, 2}, {kLayerNode, kSliceNode}, "its inner size"},
      {op::Gather{{18}}, {kLayerNode, kSliceNode}, "columns that its inputs have"},
      {op::Gather{{0}}, {kListNode}, "no list"},
      {op::Gather{}, {}, "an input"},
  };
  for (const Refusal& each : refusals)
    EXPECT_THAT(message_of([&] { graph_with_inputs().add(each.op, each.inputs); }), HasSubstr(each.words));
}

TEST(Graph, StoresGroupsAndEpsilonOnlyWhereTheyAreNotTheDefault) {
  Graph graph = graph_with_inputs();
  const std::size_t plain = graph.add(op::BatchNorm{"plain"}, {kLayerNode});
  const std::size_t own = graph.add(op::BatchNorm{"own", 2, 1e-3}, {plain});
  graph.add(op::Gather{{12, 3}}, {graph.add(op::Function{"power", 2}, {own}), graph.add(op::Parameter{"c", 1, true})});
  const auto json = graph_to_json(graph);
  EXPECT_EQ(json["nodes"][plain].dump(), R"({"op":"batch_norm","inputs":[1],"name":"plain","width":12})");
  EXPECT_EQ(json["nodes"][own].dump(),
            R"({"op":"batch_norm","inputs":[5],"name":"own","groups":2,"epsilon":0.001,"width":12})");
  EXPECT_EQ(graph_to_json(graph_from_json(json)), json);
}

TEST(Graph, IsRefusedByADeviceThatLacksItsOperators) {
  EXPECT_NO_THROW(device::require_device_operators(graph_with_inputs()));
  const std::vector<Refusal> refusals = {
      {op::Max{}, {kLayerNode}, "max, which a GPU cannot run"},
      {op::Sum{2, 2}, {kLayerNode}, "sum with groups"},
      {op::Linear{"layer", 12}, {kLayerNode}, "linear with shared weights"},
      {op::BatchNorm{"norm", 1, 1e-3}, {kLayerNode}, "batch_norm with an epsilon"},
  };
  for (const Refusal& each : refusals) {
    Graph graph = graph_with_inputs();
    graph.add(each.op, each.inputs);
    EXPECT_THAT(message_of([&] { device::require_device_operators(graph); }), HasSubstr(each.words));
  }
}

}  // namespace
}  // namespace shoal
