// The gradients of each operator and of each built-in model, against finite differences.

#include <functional>
#include <set>

#include "graph/catalog.h"
#include "operators/network.h"
#include "support/helpers.h"

namespace shoal {
namespace {

/// Random weights and a tile of random rows for a network, and a loss that is a random weighted sum of its outputs.
class RandomProblem {
 public:
  explicit RandomProblem(Graph graph)
      : network_(std::move(graph)),
        runner_(network_, Precision::kFp32),
        weights_(random_floats(network_.layout().size(), 1)),
        dense_(random_floats(kRows * inputs().dense, 2)),
        output_gradients_(random_floats(kRows * network_.graph().outputs(), 3)) {
    for (float& weight : weights_) weight /= 2;
    for (std::size_t table = 0; table < inputs().tables.size(); ++table) tables_.push_back(random_table(table));
    for (const Table& table : tables_)
      table_inputs_.push_back({table.rows.data(), table.slots.data(), table.list_slots.data(), table.starts.data()});
    tile_ = {.dense = {dense_.data(), kRows, inputs().dense, inputs().dense},
             .tables = table_inputs_,
             .noise = DropoutSeeds{Random(4, Stream::kDropout), places_.data()}};
  }

  /// Returns the gradients of the weights. The tables keep theirs.
  std::vector<float> find_gradients() {
    std::vector<float> gradients(weights_.size());
    std::vector<float*> row_gradients(tables_.size());
    std::ranges::transform(tables_, row_gradients.begin(), [](Table& table) { return table.gradients.data(); });
    // Two tiles have the same rows and half the gradient each. The first must overwrite the gradients of the matrices.
    std::vector<float> halves = output_gradients_;
    for (float& half : halves) half /= 2;
    for (const Range matrix : network_.layout().matrices())
      std::fill_n(gradients.data() + matrix.begin, matrix.size(), NAN);
    std::vector<float> promised;
    for (const bool is_first : {true, false}) {
      tile_.is_first = is_first;
      if (!is_first) {
        tile_.on_gradients = [&](std::size_t first) {
          promised.insert(promised.begin(), gradients.data() + first,
                          gradients.data() + gradients.size() - promised.size());
        };
      }
      loss();
      runner_.backward(tile_, halves.data(), gradients.data(), row_gradients);
    }
    tile_.on_gradients = nullptr;
    EXPECT_TRUE(std::ranges::equal(promised, std::span(gradients).last(promised.size())))
        << "a gradient has changed late";
    return gradients;
  }

  void expect_gradients_to_agree() {
    const std::vector<float> gradients = find_gradients();
    for (const Parameter& parameter : network_.layout().parameters()) {
      if (parameter.kind == Parameter::Kind::kRunningStatistic) continue;
      expect_slopes(parameter.name, std::span(weights_).subspan(parameter.offset, parameter.size),
                    &gradients[parameter.offset]);
    }
    for (Table& table : tables_) expect_slopes("a table", table.rows, table.gradients.data());
  }

 private:
  static constexpr std::size_t kRows = 6;
  static constexpr std::size_t kIds = 5;

  /// The rows of one embedding table, and the tile's ids in it.
  struct Table {
    std::vector<float> rows;
    std::vector<float> gradients;
    std::vector<std::uint32_t> slots{};
    std::vector<std::uint32_t> list_slots{};
    std::vector<std::uint32_t> starts = {0};
  };

  const GraphInputs& inputs() const { return network_.graph().inputs(); }

  Table random_table(std::size_t index) {
    const std::size_t size = inputs().fields.empty() ? 0 : kIds * network_.graph().table_width(index);
    Table table{random_floats(size, 5 + index), std::vector<float>(size)};
    for (std::size_t row = 0; row < kRows; ++row) {
      for (const GraphInputs::Field& field : inputs().fields) {
        if (field.table != index) continue;
        std::vector<std::uint32_t>& slots = field.is_list ? table.list_slots : table.slots;
        for (std::size_t ids = field.is_list ? 1 + mix(++draws_) % 4 : 1; ids > 0; --ids)
          slots.push_back(mix(++draws_) % kIds);
        if (field.is_list) table.starts.push_back(static_cast<std::uint32_t>(slots.size()));
      }
    }
    return table;
  }

  double loss() {
    std::vector<float> outputs(output_gradients_.size());
    runner_.forward(weights_.data(), tile_, outputs.data());
    double sum = 0;
    for (std::size_t i = 0; i < outputs.size(); ++i) sum += double{outputs[i]} * output_gradients_[i];
    return sum;
  }

  double slope(float& value) {
    constexpr float kStep = 0x1p-10F;
    const float before = value;
    value = before + kStep;
    const double above = loss();
    value = before - kStep;
    const double below = loss();
    value = before;
    return (above - below) / (2 * kStep);
  }

  void expect_slopes(const std::string& name, std::span<float> values, const float* gradients) {
    constexpr double kTolerance = 1e-3;
    float largest = 0;
    for (std::size_t i = 0; i < values.size(); ++i) largest = std::max(largest, std::abs(gradients[i]));
    for (std::size_t i = 0; i < values.size(); ++i)
      EXPECT_NEAR(gradients[i], slope(values[i]), kTolerance * std::max(largest, 1.0F)) << name << " " << i;
    EXPECT_TRUE(values.empty() || largest > 5 * kTolerance) << name << " is not put to the test";
  }

  Network network_;
  NetworkRunner runner_;
  std::vector<float> weights_;
  std::vector<float> dense_;
  std::vector<float> output_gradients_;
  std::uint64_t draws_ = 0;
  std::vector<Table> tables_;
  std::vector<TableInput> table_inputs_;
  std::array<std::uint32_t, kRows> places_ = {10, 11, 12, 13, 14, 15};
  Tile tile_;
};

using Tensor = GraphBuilder::Tensor;

/// A small graph round one operator. `x` has 12 columns, which all depend on weights.
struct OperatorCase {
  std::string name;
  std::function<Tensor(GraphBuilder& graph, Tensor x)> build;
};

OperatorCase unary(std::string name, const op::Any& op) {
  return {std::move(name), [op](GraphBuilder& graph, Tensor x) { return graph.apply(op, {x}); }};
}

OperatorCase binary(std::string name, const op::Any& op, std::size_t other_width) {
  return {std::move(name), [=](GraphBuilder& graph, Tensor x) {
            return graph.apply(op, {x, graph.linear("other", x, other_width)});
          }};
}

/// Makes a case whose operator gets a list tensor and a tensor with a line for each row.
OperatorCase over_list(std::string name, const op::Any& op) {
  return {std::move(name), [op](GraphBuilder& graph, Tensor x) {
            const Tensor list = graph.linear("list", graph.apply(op::ListLookup{2}), x.width);
            return graph.apply(op::ListSum{}, {graph.activate("tanh", graph.apply(op, {list, x}))});
          }};
}

/// Makes a case that applies `ops` one after the other.
OperatorCase chain(std::string name, const std::vector<op::Any>& ops) {
  return {std::move(name), [ops](GraphBuilder& graph, Tensor x) {
            for (const op::Any& op : ops) x = graph.apply(op, {x});
            return x;
          }};
}

op::Linear grouped(std::string name, std::size_t outputs, std::size_t groups) {
  return {.name = std::move(name), .outputs = outputs, .groups = groups};
}

std::vector<OperatorCase> layer_cases() {
  const op::Activation relu;
  const op::Activation tanh{"tanh"};
  const op::Dropout dropout{0.3, 1};
  return {
      unary("grouped_linear", grouped("layer", 5, 3)),
      unary("grouped_linear_of_one_output", grouped("layer", 1, 4)),
      chain("grouped_linear_with_matmul", {grouped("first", 65, 2), tanh, grouped("second", 64, 2), op::Scale{0.05}}),
      chain("fused_grouped_linear", {grouped("first", 5, 3), relu, dropout, grouped("second", 2, 5)}),
      chain("shared_linear", {grouped("a", 12, 1), tanh, grouped("b", 24, 1), tanh, grouped("a", 12, 2)}),
      chain("shared_linear_with_matmul", {grouped("a", 16, 1), tanh, grouped("b", 12, 1), tanh, grouped("a", 16, 1)}),
      unary("grouped_batch_norm", op::BatchNorm{"norm", 3, 0.1}),
      chain("fused_batch_norm", {op::BatchNorm{"norm", 3}, relu, dropout}),
      {"groups_among_concats",
       [](GraphBuilder& graph, Tensor x) {
         const Tensor mixed = graph.concat({x, graph.dense()});
         const Tensor sum = graph.add({graph.apply(grouped("layer", 6, 2), {mixed}), x});
         return graph.concat({mixed, sum, graph.apply(op::BatchNorm{"norm", 4}, {x})});
       }},
  };
}

std::vector<OperatorCase> parameter_cases() {
  std::vector<OperatorCase> cases;
  const std::vector<std::pair<op::Any, std::size_t>> readers = {{op::Add{}, 12},
                                                                {op::Add{}, 1},
                                                                {op::Multiply{}, 12},
                                                                {op::Multiply{}, 1},
                                                                {op::BatchedProduct{3, 2}, 30},
                                                                {op::Concat{}, 5},
                                                                {op::Gather{{0, 1, 2, 3, 13, 13, 12, 5}}, 2}};
  for (const auto& [reader, size] : readers) {
    for (const bool is_first : {false, true}) {
      if (is_first && size == 1) continue;
      cases.push_back({"parameter_" + std::to_string(cases.size()),
                       [is_first, op = reader, width = size](GraphBuilder& graph, Tensor x) {
                         const Tensor own = graph.apply(op::Parameter{"own", width});
                         return graph.apply(op, {is_first ? own : x, is_first ? x : own});
                       }});
    }
  }
  cases.push_back({"copied_parameter", [](GraphBuilder& graph, Tensor x) {
                     const Tensor own = graph.apply(op::Parameter{"own", 12});
                     return graph.add({graph.multiply({x, graph.activate("tanh", own)}), own});
                   }});
  return cases;
}

/// Each function that has a slope gets values from 0.2 to 0.8.
std::vector<OperatorCase> function_cases() {
  std::vector<OperatorCase> cases;
  for (const std::string_view name : op::kFunctions) {
    if (name == "greater" || name == "equal" || name == "floor" || name == "detach") continue;
    const std::string function(name);
    cases.push_back(chain(function, {op::Activation{"sigmoid"}, op::Scale{0.6}, op::Function{"shift", 0.2},
                                     op::Function{function, 0.45}}));
  }
  return cases;
}

std::vector<OperatorCase> operator_cases() {
  std::vector<OperatorCase> cases = {
      unary("linear", op::Linear{"layer", 19}),
      unary("linear_of_one_output", op::Linear{"layer", 1, false}),
      unary("output_bias", op::OutputBias{}),
      unary("dropout", op::Dropout{0.3, 1}),
      unary("pair_sum", op::PairSum{4}),
      unary("pair_dots", op::PairDots{3}),
      unary("scale", op::Scale{-1.5}),
      unary("sum", op::Sum{4}),
      unary("grouped_sum", op::Sum{2, 3}),
      unary("sum_of_runs", op::Sum{1, 3}),
      unary("max", op::Max{2, 2}),
      unary("max_of_runs", op::Max{1, 3}),
      unary("softmax", op::Softmax{3}),
      unary("log_sum_exp", op::LogSumExp{}),
      unary("slice", op::Slice{3, 7}),
      unary("batch_norm", op::BatchNorm{"norm"}),
      binary("add", op::Add{}, 12),
      binary("add_column", op::Add{}, 1),
      binary("multiply", op::Multiply{}, 12),
      binary("multiply_by_column", op::Multiply{}, 1),
      binary("batched_product", op::BatchedProduct{3}, 15),
      binary("mixture", op::BatchedProduct{12}, 24),
      binary("outer_product", op::BatchedProduct{1}, 5),
      binary("grouped_product", op::BatchedProduct{2, 3}, 30),
      binary("gather", op::Gather{{16, 0, 1, 2, 3, 4, 13, 13, 13, 13, 12, 11, 2}}, 5),
      binary("concat", op::Concat{}, 5),
      {"attention over a list",
       [](GraphBuilder& graph, Tensor x) {
         const Tensor list = graph.apply(op::ListLookup{2});
         const Tensor queries =
             graph.linear("queries", graph.concat({x, graph.apply(op::ListLast{}, {list})}), 2 * list.width);
         return graph.apply(op::ListAttention{"attention", 2}, {list, queries});
       }},
      over_list("add_to_list", op::Add{}),
      over_list("multiply_list", op::Multiply{}),
      {"in_place",
       [](GraphBuilder& graph, Tensor x) {
         return graph.concat({x, graph.activate("relu", graph.add({graph.linear("other", x, x.width), x, x}))});
       }},
      {"mask",
       [](GraphBuilder& graph, Tensor x) {
         const Tensor signs = graph.apply(op::Function{"greater"}, {graph.dense()});
         return graph.apply(op::Mask{}, {x, graph.apply(op::Gather{{0, 1, 0, 1, 0, 1, 0, 1, 0, 1, 0, 1}}, {signs})});
       }},
      {"square",
       [](GraphBuilder& graph, Tensor x) {
         return graph.multiply({x, x});
       }},
      {"piecewise_linear",
       [](GraphBuilder& graph, Tensor x) {
         return graph.concat({x, graph.apply(op::PiecewiseLinear{"knots", 3, 5, 0.5}, {graph.dense()})});
       }},
      {"concat_twice",
       [](GraphBuilder& graph, Tensor x) {
         return graph.concat({x, graph.dense(), x});
       }},
  };
  for (const auto& more : {layer_cases(), parameter_cases(), function_cases()})
    cases.insert(cases.end(), more.begin(), more.end());
  for (const std::string_view function : op::kActivations)
    cases.push_back(unary(std::string(function), op::Activation{std::string(function)}));
  for (const std::string_view name : op::kPoolings) {
    const std::string pooling(name);
    cases.push_back({"pooling_" + pooling, [=](GraphBuilder& graph, Tensor x) {
                       return graph.concat({x, graph.apply(op::Lookup{{3, 0, 2}, pooling}),
                                            graph.apply(op::WideSum{{1, 2, 3}, 2, pooling})});
                     }});
  }
  return cases;
}

Graph graph_of(const OperatorCase& each) {
  // Each of two tables has a field of single ids and a field of lists.
  const ModelInputs inputs{.graph = {.dense = 2, .tables = {3, 9}, .fields = {{0}, {1}, {0, true}, {1, true}}}};
  const ModelOptions options;
  GraphBuilder graph(inputs, options);
  each.build(graph, graph.linear("input", graph.concat({graph.lookup({0, 1}), graph.dense()}), 12, false));
  return graph.graph();
}

TEST(Gradients, OfEachOperatorAgreeWithFiniteDifferences) {
  std::set<std::size_t> operators;
  for (const OperatorCase& each : operator_cases()) {
    SCOPED_TRACE(each.name);
    const Graph graph = graph_of(each);
    for (const Node& node : graph.nodes()) operators.insert(node.op.index());
    RandomProblem(graph).expect_gradients_to_agree();
  }
  EXPECT_EQ(operators.size(), std::variant_size_v<op::Any>) << "an operator has no case";
}

TEST(Gradients, PassNeitherAFlatFunctionNorAMaskNorAConstant) {
  const auto build = [](GraphBuilder& graph, Tensor x) {
    // The slope of this root is infinite, so even a gradient of 0 must not reach it.
    const Tensor root = graph.apply(op::Function{"power", 0.5}, {graph.scale(x, 0)});
    Tensor sum = graph.apply(op::Mask{}, {graph.apply(op::Parameter{"constant", 12, true}), x});
    for (const char* function : {"greater", "equal", "floor", "detach"})
      sum = graph.add({sum, graph.apply(op::Function{function}, {root}), graph.apply(op::Function{function}, {x})});
    return graph.with_output_bias(sum);
  };
  const Graph graph = graph_of({"flat", build});
  const std::vector<float> gradients = RandomProblem(graph).find_gradients();
  EXPECT_THAT(std::span(gradients).first(graph.output_bias()->offset), testing::Each(0));
}

/// Returns small options for a model, with an activation that has a slope everywhere.
ModelOptions small(std::string_view name) {
  return {.name = std::string(name),
          .dim = 3,
          .hidden = {6, 5},
          .activation = "tanh",
          .bottom = {4},
          .tower = {4},
          .attention = {4}};
}

TEST(Gradients, OfEachModelAgreeWithFiniteDifferences) {
  const ModelInputs inputs{
      .graph = {.dense = 2, .tables = {3, 2}, .fields = {{0}, {1}, {0}, {0, true}}},
      .histories = {{.field = 3, .candidate = 2}},
      .labels = {{}, {}},
      .sides = {{{{.fields = {0}, .dense = {1}, .sequences = {{3, 2}}}, {.fields = {1, 2}, .dense = {0}}}}}};
  for (const CatalogEntry& entry : catalog()) {
    SCOPED_TRACE(entry.name);
    RandomProblem(build_graph(small(entry.name), inputs)).expect_gradients_to_agree();
  }
}

TEST(Gradients, OfEachModelWithKnotsAgreeWithFiniteDifferences) {
  const ModelInputs inputs{.graph = {.dense = 5, .tables = {3}, .fields = {{0}, {0}, {0, true}}},
                           .histories = {{.field = 2, .candidate = 1}},
                           .labels = {{}, {}},
                           .positions = 2};
  for (const CatalogEntry& entry : catalog()) {
    if (entry.name == kRetrievalModel) continue;  // It takes no knots.
    SCOPED_TRACE(entry.name);
    ModelOptions options = small(entry.name);
    options.knots = 2;
    const Graph graph = build_graph(options, inputs);
    EXPECT_TRUE(graph.has<op::PiecewiseLinear>());
    RandomProblem(graph).expect_gradients_to_agree();
  }
}

TEST(Gradients, OfFusedStagesAgreeWithFiniteDifferences) {
  const GraphInputs both = {.dense = 2, .tables = {3}, .fields = {{}, {}, {}}};
  const std::vector<std::pair<GraphInputs, ModelOptions>> cases = {
      {{.dense = 2, .tables = {5}, .fields = {{}, {}, {}}}, {.dim = 5, .hidden = {9, 4, 6}}},
      {{.dense = 2, .tables = {8}, .fields = {{}, {}, {}}}, {.dim = 8, .hidden = {12, 7}, .dropout = 0.3}},
      {{.dense = 1, .tables = {3}, .fields = {{.is_list = true}, {}}}, {.dim = 3, .hidden = {7}}},
      {{.dense = 3, .tables = {8}}, {.hidden = {5}}},
      {{.tables = {1}, .fields = {{}, {}}}, {.dim = 1, .hidden = {5}}},
      {both, {.name = "lr", .dim = 3}},
      {both, {.name = "fm", .dim = 3}},
      {both, {.name = "pnn", .dim = 3, .hidden = {6}, .activation = "tanh", .product = "both"}},
      {both, {.name = "wide-and-deep", .dim = 3, .hidden = {6, 5}, .dropout = 0.2, .activation = "silu"}},
      {both, {.dim = 3, .hidden = {9, 7}, .activation = "tanh", .batch_norm = true}},
  };
  for (std::size_t i = 0; i < cases.size(); ++i) {
    SCOPED_TRACE(i);
    RandomProblem problem(build_graph(cases[i].second, {.graph = cases[i].first}));
    problem.expect_gradients_to_agree();
  }
}

}  // namespace
}  // namespace shoal
