#include "graph/graph.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "shoal/error.h"

namespace shoal {

/// Checks an operator against its inputs, and gives its node a shape and parameters. Each call returns the width.
class Graph::ShapeInference {
 public:
  ShapeInference(Graph& graph, Node& node, std::string_view name) : graph_(graph), node_(node), name_(name) {
    for (const std::size_t input : node.inputs) require(input < graph.nodes_.size(), "earlier nodes as its inputs");
  }

  std::size_t operator()(const op::Dense& /*op*/) {
    require_inputs(0);
    return graph_.inputs_.dense;
  }

  std::size_t operator()(const op::Lookup& op) {
    require_inputs(0);
    require_among(op.pooling, op::kPoolings);
    graph_.reads_embeddings_ = true;
    std::size_t width = 0;
    for (const std::size_t index : op.fields) width += graph_.embedding_width(field(index).table);
    return width;
  }

  std::size_t operator()(const op::WideSum& op) {
    require_inputs(0);
    require_among(op.pooling, op::kPoolings);
    for (const std::size_t index : op.fields) field(index);
    require(op.size > 0 && (graph_.wide_width_ == 0 || graph_.wide_width_ == op.size), "the size of any earlier one");
    graph_.wide_width_ = op.size;
    return op.size;
  }

  std::size_t operator()(const op::ListLookup& op) {
    require_inputs(0);
    require(field(op.field).is_list, "a field of lists");
    graph_.reads_embeddings_ = true;
    node_.list = op.field;
    return graph_.embedding_width(field(op.field).table);
  }

  std::size_t operator()(const op::ListSum& /*op*/) {
    require_inputs(1);
    require(input(0).list.has_value(), "a list tensor");
    return input(0).width;
  }

  std::size_t operator()(const op::Linear& op) {
    const std::size_t inputs = width_of_any_input();
    require(op.outputs > 0, "an output");
    ParameterLayout::check_size(op.outputs);
    // This is PyTorch's bound for the initial weights.
    const float bound = op.is_wide ? 0 : 1 / std::sqrt(static_cast<float>(std::max<std::size_t>(inputs, 1)));
    add_parameter(op.name + ".weight", {op.outputs, inputs}, bound, op.is_wide ? Kind::kWide : Kind::kDeep);
    if (op.has_bias) add_parameter(op.name + ".bias", {op.outputs}, bound, Kind::kDeepOffset);
    return op.outputs;
  }

  std::size_t operator()(const op::PiecewiseLinear& op) {
    const std::size_t inputs = width_of_row_input();
    require(is_dense(input(0)), "some of the dense values as its input");
    require(op.points >= 2 && op.size > 0, "two points and a size");
    require(std::abs(op.factor) < 1e30, "a factor that float32 holds");
    for (const std::size_t count : {op.points, op.size, op.points * op.size}) ParameterLayout::check_size(count);
    add_parameter(op.name + ".slopes", {inputs, op.points, op.size},
                  op.is_wide ? 0 : op::PiecewiseLinear::kInitialBound,
                  op.is_wide ? Kind::kWideSlopes : Kind::kDeepOffset);
    return inputs * op.size;
  }

  std::size_t operator()(const op::OutputBias& op) {
    require(graph_.output_bias() == nullptr, "to be the only one");
    add_parameter(op.name, {width_of_row_input()}, 0, Kind::kOutputBias);
    return width_of_row_input();
  }

  std::size_t operator()(const op::BatchNorm& op) {
    const std::size_t units = width_of_row_input();
    add_parameter(op.name + ".weight", {units}, 0, Kind::kDeepOffset, 1);
    add_parameter(op.name + ".bias", {units}, 0, Kind::kDeepOffset);
    add_parameter(op.name + ".running_mean", {units}, 0, Kind::kRunningStatistic);
    add_parameter(op.name + ".running_var", {units}, 0, Kind::kRunningStatistic, 1);
    return units;
  }

  std::size_t operator()(const op::Activation& op) {
    require_among(op.function, op::kActivations);
    return width_of_any_input();
  }

  std::size_t operator()(const op::Dropout& op) {
    require(op.probability >= 0 && op.probability < 1, "a probability of at least 0 and below 1");
    return width_of_row_input();
  }

  std::size_t operator()(const op::PairSum& op) {
    count_vectors(op.size);
    return 1;
  }

  std::size_t operator()(const op::PairDots& op) {
    const std::size_t count = count_vectors(op.size);
    return count > 0 ? count * (count - 1) / 2 : 0;
  }

  std::size_t operator()(const op::Add& /*op*/) { return broadcast_width(); }
  std::size_t operator()(const op::Multiply& /*op*/) { return broadcast_width(); }

  std::size_t operator()(const op::Scale& op) {
    require(std::abs(op.factor) < 1e30, "a factor that float32 holds");
    return width_of_any_input();
  }

  std::size_t operator()(const op::Sum& op) {
    count_vectors(op.size);
    return op.size;
  }

  std::size_t operator()(const op::Softmax& op) { return count_vectors(op.size) * op.size; }

  std::size_t operator()(const op::LogSumExp& /*op*/) {
    require(width_of_row_input() > 0, "a value");
    return 1;
  }

  std::size_t operator()(const op::BatchedProduct& op) {
    require_inputs(2);
    for (const Node* each : {&input(0), &input(1)})
      require(!each->list && op.inner > 0 && each->width % op.inner == 0, "rows that are matrices of its inner size");
    return (input(0).width / op.inner) * (input(1).width / op.inner);
  }

  std::size_t operator()(const op::Concat& /*op*/) {
    require(!node_.inputs.empty(), "an input");
    node_.list = input(0).list;
    std::size_t width = 0;
    for (std::size_t i = 0; i < node_.inputs.size(); ++i) {
      require(input(i).list == node_.list, "inputs with the same lines");
      width += input(i).width;
    }
    return width;
  }

  std::size_t operator()(const op::Slice& op) {
    const std::size_t width = width_of_any_input();
    require(op.first <= width && op.size <= width - op.first, "columns that its input has");
    return op.size;
  }

 private:
  using Kind = Parameter::Kind;

  void require(bool holds, std::string_view need) const {
    if (!holds)
      throw InputError(fmt::format("operator {} of the graph, {}, needs {}.", graph_.nodes_.size(), name_, need));
  }

  void require_inputs(std::size_t count) const { require(node_.inputs.size() == count, "another number of inputs"); }

  void require_among(std::string_view name, std::span<const std::string_view> names) const {
    require(std::ranges::count(names, name) > 0, fmt::format("one of {}", fmt::join(names, ", ")));
  }

  const Node& input(std::size_t index) const { return graph_.nodes_[node_.inputs[index]]; }

  bool is_dense(const Node& node) const {
    return (node.as<op::Slice>() != nullptr ? graph_.nodes_[node.inputs[0]] : node).as<op::Dense>() != nullptr;
  }

  const GraphInputs::Field& field(std::size_t index) const {
    require(index < graph_.inputs_.fields.size(), "fields that the rows have");
    return graph_.inputs_.fields[index];
  }

  /// Returns the width of the only input. If that is a list tensor, so is the result.
  std::size_t width_of_any_input() {
    require_inputs(1);
    node_.list = input(0).list;
    return input(0).width;
  }

  std::size_t width_of_row_input() const {
    require_inputs(1);
    require(!input(0).list, "an input that is no list tensor");
    return input(0).width;
  }

  std::size_t count_vectors(std::size_t size) const {
    require(size > 0 && width_of_row_input() % size == 0, "a row of whole vectors");
    ParameterLayout::check_size(size);
    return width_of_row_input() / size;
  }

  std::size_t broadcast_width() {
    require_inputs(2);
    require(
        (input(1).width == input(0).width || input(1).width == 1) && (!input(1).list || input(1).list == input(0).list),
        "a second input that can be broadcast to the first");
    node_.list = input(0).list;
    return input(0).width;
  }

  void add_parameter(const std::string& name, Shape shape, float bound, Kind kind, float mean = 0) {
    require(graph_.parameter_names_.insert(name).second, "a name of its own");
    graph_.layout_.add(name, std::move(shape), bound, kind, mean);
  }

  Graph& graph_;
  Node& node_;
  std::string_view name_;
};

Graph::Graph(GraphInputs inputs) : inputs_(std::move(inputs)) {
  const auto has_table = [&](const GraphInputs::Field& field) { return field.table < inputs_.tables.size(); };
  if (inputs_.tables.empty() || std::ranges::count(inputs_.tables, 0) > 0 ||
      !std::ranges::all_of(inputs_.fields, has_table))
    throw InputError("the graph's fields do not fit its embedding tables.");
  for (const std::size_t width : inputs_.tables) ParameterLayout::check_size(width);
}

std::size_t Graph::add(op::Any op, std::vector<std::size_t> inputs) {
  Node node{.op = std::move(op), .inputs = std::move(inputs)};
  node.parameters.begin = layout_.parameters().size();
  node.width = std::visit([&](const auto& each) { return ShapeInference(*this, node, each.kName)(each); }, node.op);
  node.parameters.end = layout_.parameters().size();
  ParameterLayout::check_size(node.width);
  nodes_.push_back(std::move(node));
  return nodes_.size() - 1;
}

const Parameter* Graph::output_bias() const {
  const auto found = std::ranges::find(layout_.parameters(), Parameter::Kind::kOutputBias, &Parameter::kind);
  return found == layout_.parameters().end() ? nullptr : &*found;
}

}  // namespace shoal
