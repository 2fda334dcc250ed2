#include "graph/graph.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>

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

  std::size_t operator()(const op::ListSum& /*op*/) { return width_of_list_input(1); }
  std::size_t operator()(const op::ListLast& /*op*/) { return width_of_list_input(1); }

  std::size_t operator()(const op::ListAttention& op) {
    const std::size_t width = width_of_list_input(2);
    require(!input(1).list && width > 0 && input(1).width % width == 0, "queries as wide as the list's lines");
    require(op.points > 0, "a point");
    ParameterLayout::check_size(op.points);
    add_parameter(op.name + ".bias", {input(1).width / width * op.points}, 0, Kind::kDeepOffset);
    return input(1).width;
  }

  std::size_t operator()(const op::Linear& op) {
    const std::size_t inputs = width_of_group(width_of_any_input());
    require_whole_tensor_for_groups();
    require(op.outputs > 0, "an output");
    ParameterLayout::check_size(op.outputs);
    if (const auto earlier = graph_.linear_layers_.find(op.name); earlier != graph_.linear_layers_.end()) {
      share_parameters(op, inputs, graph_.nodes_[earlier->second]);
    } else {
      // This is PyTorch's bound for the initial weights.
      const float bound = op.is_wide ? 0 : 1 / std::sqrt(static_cast<float>(std::max<std::size_t>(inputs, 1)));
      add_parameter(op.name + ".weight", {op.outputs, inputs}, bound, op.is_wide ? Kind::kWide : Kind::kDeep);
      if (op.has_bias) add_parameter(op.name + ".bias", {op.outputs}, bound, Kind::kDeepOffset);
    }
    return op.groups * op.outputs;
  }

  std::size_t operator()(const op::Parameter& op) {
    require_inputs(0);
    require(op.size > 0, "a size");
    ParameterLayout::check_size(op.size);
    add_parameter(op.name, {op.size}, 0, Kind::kDeepOffset);
    return op.size;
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
    const std::size_t units = width_of_group(width_of_row_input());
    require_whole_tensor_for_groups();
    require(op.epsilon >= 0 && op.epsilon < 1e30, "an epsilon of at least 0 that float32 holds");
    add_parameter(op.name + ".weight", {units}, 0, Kind::kDeepOffset, 1);
    add_parameter(op.name + ".bias", {units}, 0, Kind::kDeepOffset);
    add_parameter(op.name + ".running_mean", {units}, 0, Kind::kRunningStatistic);
    add_parameter(op.name + ".running_var", {units}, 0, Kind::kRunningStatistic, 1);
    return op.groups * units;
  }

  std::size_t operator()(const op::Activation& op) {
    require_among(op.function, op::kActivations);
    return width_of_any_input();
  }

  std::size_t operator()(const op::Function& op) {
    require_among(op.function, op::kFunctions);
    require(std::abs(op.constant) <= std::numeric_limits<float>::max(), "a constant that float32 holds");
    return width_of_row_input();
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

  std::size_t operator()(const op::Mask& /*op*/) {
    require_inputs(2);
    require_no_lists();
    require(input(0).width == input(1).width, "two inputs of one width");
    return input(0).width;
  }

  std::size_t operator()(const op::Scale& op) {
    require(std::abs(op.factor) < 1e30, "a factor that float32 holds");
    return width_of_any_input();
  }

  std::size_t operator()(const op::Sum& op) {
    count_vectors(op.size);
    return op.groups * op.size;
  }

  std::size_t operator()(const op::Max& op) {
    require(count_vectors(op.size) > 0, "a vector");
    return op.groups * op.size;
  }

  std::size_t operator()(const op::Softmax& op) { return count_vectors(op.size) * op.size; }

  std::size_t operator()(const op::LogSumExp& /*op*/) {
    require(width_of_row_input() > 0, "a value");
    return 1;
  }

  std::size_t operator()(const op::BatchedProduct& op) {
    require_inputs(2);
    require_no_lists();
    std::size_t width = op.groups;
    for (const Node* each : {&input(0), &input(1)}) {
      require(op.inner > 0 && width_of_group(each->width) % op.inner == 0, "rows that are matrices of its inner size");
      width *= width_of_group(each->width) / op.inner;
    }
    return width;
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

  std::size_t operator()(const op::Gather& op) {
    require(!node_.inputs.empty(), "an input");
    require_no_lists();
    std::size_t width = 0;
    for (std::size_t i = 0; i < node_.inputs.size(); ++i) width += input(i).width;
    require(std::ranges::all_of(op.columns, [&](std::size_t column) { return column < width; }),
            "columns that its inputs have");
    return op.columns.size();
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

  void require_no_lists() const {
    for (std::size_t i = 0; i < node_.inputs.size(); ++i) require(!input(i).list, "inputs that are no list tensors");
  }

  /// A layer reads its groups as the rows of one matrix, so their tensor cannot be a part of another.
  void require_whole_tensor_for_groups() const {
    if (node_.groups() == 1) return;
    require_no_lists();
    require(!input(0).is_any_of<op::Dense, op::Slice>(),
            "an input other than the dense values or a slice, since it has groups");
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

  std::size_t width_of_list_input(std::size_t inputs) const {
    require_inputs(inputs);
    require(input(0).list.has_value(), "a list tensor");
    return input(0).width;
  }

  std::size_t width_of_row_input() const {
    require_inputs(1);
    require(!input(0).list, "an input that is no list tensor");
    return input(0).width;
  }

  std::size_t width_of_group(std::size_t width) const {
    require(node_.groups() > 0 && width % node_.groups() == 0, "rows that can be cut into its groups");
    ParameterLayout::check_size(node_.groups());
    return width / node_.groups();
  }

  /// Returns the number of vectors in each group of the only input.
  std::size_t count_vectors(std::size_t size) const {
    const std::size_t width = width_of_group(width_of_row_input());
    require(size > 0 && width % size == 0, "a row of whole vectors");
    ParameterLayout::check_size(size);
    return width / size;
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
    ++node_.parameters.end;
  }

  void share_parameters(const op::Linear& op, std::size_t inputs, const Node& earlier) {
    const auto& other = std::get<op::Linear>(earlier.op);
    const Shape& shape = graph_.layout_.parameters()[earlier.parameters.begin].shape;
    require(shape == Shape{op.outputs, inputs} && other.has_bias == op.has_bias && other.is_wide == op.is_wide,
            "a name of its own, or the shapes of the layer that has its name");
    node_.parameters = earlier.parameters;
    node_.shares_parameters = true;
  }

  Graph& graph_;
  Node& node_;
  std::string_view name_;
};

std::size_t Node::groups() const {
  const auto groups_of = [](const auto& each) -> std::size_t {
    if constexpr (requires { each.groups; }) return each.groups;
    return 1;
  };
  return std::visit(groups_of, op);
}

Graph::Graph(GraphInputs inputs) : inputs_(std::move(inputs)) {
  const auto has_table = [&](const GraphInputs::Field& field) { return field.table < inputs_.tables.size(); };
  if (inputs_.tables.empty() || std::ranges::count(inputs_.tables, 0) > 0 ||
      !std::ranges::all_of(inputs_.fields, has_table))
    throw InputError("the graph's fields do not fit its embedding tables.");
  for (const std::size_t width : inputs_.tables) ParameterLayout::check_size(width);
}

std::size_t Graph::add(op::Any op, std::vector<std::size_t> inputs) {
  Node node{.op = std::move(op), .inputs = std::move(inputs)};
  node.parameters.begin = node.parameters.end = layout_.parameters().size();
  node.width = std::visit([&](const auto& each) { return ShapeInference(*this, node, each.kName)(each); }, node.op);
  ParameterLayout::check_size(node.width);
  if (const auto* linear = node.as<op::Linear>()) linear_layers_.try_emplace(linear->name, nodes_.size());
  nodes_.push_back(std::move(node));
  return nodes_.size() - 1;
}

Graph Graph::leading_to(std::size_t last, std::vector<std::size_t>& fields) const {
  std::vector<bool> is_needed(last + 1);
  is_needed[last] = true;
  for (std::size_t i = last + 1; i-- > 0;) {
    for (const std::size_t input : nodes_[i].inputs) is_needed[input] = is_needed[input] || is_needed[i];
  }
  Graph part = *this;
  part.nodes_.clear();
  part.inputs_.fields.clear();
  fields.clear();
  const auto renumber = [&](std::size_t& field) {
    const auto place = static_cast<std::size_t>(std::ranges::find(fields, field) - fields.begin());
    if (place == fields.size()) {
      fields.push_back(field);
      part.inputs_.fields.push_back(inputs_.fields[field]);
    }
    field = place;
  };
  std::vector<std::size_t> numbers(last + 1);
  for (std::size_t i = 0; i <= last; ++i) {
    if (!is_needed[i]) continue;
    numbers[i] = part.nodes_.size();
    Node& node = part.nodes_.emplace_back(nodes_[i]);
    for (std::size_t& input : node.inputs) input = numbers[input];
    if (node.list) renumber(*node.list);
    const auto renumber_fields = [&](auto& op) {
      if constexpr (requires { op.field; }) renumber(op.field);
      if constexpr (requires { op.fields; }) std::ranges::for_each(op.fields, renumber);
    };
    std::visit(renumber_fields, node.op);
  }
  return part;
}

const Parameter* Graph::output_bias() const {
  const auto found = std::ranges::find(layout_.parameters(), Parameter::Kind::kOutputBias, &Parameter::kind);
  return found == layout_.parameters().end() ? nullptr : &*found;
}

}  // namespace shoal
