#include "operators/plan.h"

#include <algorithm>
#include <array>

#include "kernels/sparse_matmul.h"
#include "kernels/workspace.h"
#include "operators/tile.h"

namespace shoal {
namespace {

bool is_relu(const Node& node) {
  const auto* activation = node.as<op::Activation>();
  return activation != nullptr && activation->function == "relu";
}

/// Returns for each node the one node that reads it, or null if there are none or several.
std::vector<const Node*> only_readers(const std::vector<Node>& nodes) {
  std::vector<const Node*> readers(nodes.size());
  std::vector<std::size_t> counts(nodes.size());
  for (const Node& node : nodes) {
    for (const std::size_t input : node.inputs) readers[input] = ++counts[input] == 1 ? &node : nullptr;
  }
  return readers;
}

bool is_view(const Node& node) { return node.is_any_of<op::Dense, op::Slice>(); }

/// Returns whether `node` may write its result over `input`, if no other node reads that. Neither of their backward
/// passes then needs the lost values.
bool works_in_place(const Node& node, const Node& input) {
  return (node.as<op::Add>() != nullptr || is_relu(node)) && input.is_any_of<op::Add, op::Linear>();
}

/// Returns whether a node's kernels can read an input with a stride of 0, and add to such a gradient.
bool takes_repeated_row(const Node& node) {
  return node.is_any_of<op::Add, op::Multiply, op::Mask, op::BatchedProduct, op::Concat, op::Gather>();
}

/// Returns whether a ReLU, and a dropout after it, can be fused into a node's stage.
bool takes_in_relu(const Node& node) {
  const auto* linear = node.as<op::Linear>();
  return linear != nullptr ? linear->has_bias : node.as<op::BatchNorm>() != nullptr;
}

/// Returns whether a node has weights of its own that training changes, among the parameters or in a table.
bool has_trained_weights(const Node& node) {
  if (const auto* parameter = node.as<op::Parameter>()) return !parameter->is_constant;
  return node.parameters.size() > 0 || node.is_any_of<op::Lookup, op::WideSum, op::ListLookup>();
}

/// Returns the inputs to which a node passes a gradient on.
std::span<const std::size_t> differentiable_inputs(const Node& node) {
  constexpr std::array<std::string_view, 4> kFlat = {"greater", "equal", "floor", "detach"};
  const auto* function = node.as<op::Function>();
  if (function != nullptr && std::ranges::count(kFlat, function->function) > 0) return {};
  return std::span(node.inputs).first(node.as<op::Mask>() != nullptr ? 1 : node.inputs.size());
}

}  // namespace

ExecutionPlan::ExecutionPlan(const Graph& graph) : graph_(graph), tensors_(graph.nodes().size()) {
  place_fields();
  place_parameters();
  place_tensors(fuse());
  find_shared_parameters();
  describe_values();
  bound_tiles();
}

void ExecutionPlan::place_fields() {
  const std::vector<GraphInputs::Field>& fields = graph_.inputs().fields;
  std::vector<std::array<std::size_t, 2>> counts(graph_.inputs().tables.size());
  const auto count_of = [&](const auto& field) -> std::size_t& {
    return counts[field.table].at(field.is_list ? 1 : 0);
  };
  for (const GraphInputs::Field& field : fields) fields_.push_back({field.table, count_of(field)++});
  for (std::size_t i = 0; i < fields.size(); ++i) fields_[i].count = count_of(fields[i]);
}

std::optional<std::size_t> ExecutionPlan::whole_table(const std::vector<std::size_t>& fields) const {
  if (fields.empty()) return std::nullopt;
  const std::size_t table = fields_[fields[0]].table;
  for (std::size_t i = 0; i < fields.size(); ++i) {
    const FieldPlace& place = fields_[fields[i]];
    if (graph_.inputs().fields[fields[i]].is_list || place.table != table || place.index != i ||
        place.count != fields.size())
      return std::nullopt;
  }
  return table;
}

bool ExecutionPlan::uses_matmul(const Node& node) const {
  // Groups make the operands tall and narrow. The small kernel is then the faster, while the weights fit in its cache.
  constexpr std::size_t kMostSmallWeights = 4096;
  const auto* linear = node.as<op::Linear>();
  if (linear == nullptr || node.list || linear->outputs < kernels::kLeastSparseColumns) return false;
  return graph_.layout().parameters()[node.parameters.begin].size > (linear->groups > 1 ? kMostSmallWeights : 0);
}

bool ExecutionPlan::has_product_in(Precision precision) const {
  return std::ranges::any_of(graph_.nodes(), [&](const Node& node) {
    return uses_matmul(node) && (precision != Precision::kInt8 || tensors_[node.inputs[0]].is_sparse);
  });
}

void ExecutionPlan::place_parameters() {
  const std::vector<Node>& nodes = graph_.nodes();
  std::vector<bool> needs_rows(nodes.size());
  for (std::size_t i = nodes.size(); i-- > 0;) {
    if (nodes[i].as<op::Parameter>() != nullptr && !needs_rows[i] && i + 1 < nodes.size())
      tensors_[i] = {kWeightsBlock, graph_.offset_of(nodes[i])};
    if (takes_repeated_row(nodes[i])) continue;
    for (const std::size_t input : nodes[i].inputs) needs_rows[input] = true;
  }
}

std::vector<bool> ExecutionPlan::fuse() {
  const std::vector<Node>& nodes = graph_.nodes();
  const std::vector<const Node*> readers = only_readers(nodes);
  std::vector<bool> is_fused(nodes.size());
  std::vector<bool> is_skipped(nodes.size());
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    if (is_fused[i] || is_view(nodes[i]) || tensors_[i].block == kWeightsBlock) continue;
    Stage& stage = stages_.emplace_back(Stage{.node = i, .output = i});
    const auto take_in_reader = [&] {
      is_skipped[stage.output] = true;
      stage.output = static_cast<std::size_t>(readers[stage.output] - nodes.data());
      is_fused[stage.output] = true;
    };
    if (nodes[i].as<op::Lookup>() != nullptr) fuse_lookup(stage, is_fused);
    stage.has_relu = takes_in_relu(nodes[i]) && readers[i] != nullptr && is_relu(*readers[i]);
    if (!stage.has_relu) continue;
    take_in_reader();
    if (const Node* next = readers[stage.output]; next != nullptr && next->as<op::Dropout>() != nullptr) {
      take_in_reader();
      stage.dropout = stage.output;
    }
  }
  return is_skipped;
}

void ExecutionPlan::fuse_lookup(Stage& stage, std::vector<bool>& is_fused) const {
  const std::vector<Node>& nodes = graph_.nodes();
  const std::vector<std::size_t>& fields = nodes[stage.node].as<op::Lookup>()->fields;
  const std::optional<std::size_t> table = whole_table(fields);
  if (!table || graph_.wide_width() != 1) return;
  std::optional<std::size_t> pair_sum;
  for (std::size_t i = stage.node + 1; i < nodes.size(); ++i) {
    const auto* wide = nodes[i].as<op::WideSum>();
    if (wide != nullptr && wide->fields == fields && !is_fused[i]) stage.wide_sum = i;
    const auto* pairs = nodes[i].as<op::PairSum>();
    if (pairs != nullptr && nodes[i].inputs[0] == stage.node && pairs->size == graph_.embedding_width(*table))
      pair_sum = i;
  }
  if (!stage.wide_sum) return;
  is_fused[*stage.wide_sum] = true;
  stage.pair_sum = pair_sum;
  if (pair_sum) is_fused[*pair_sum] = true;
}

void ExecutionPlan::find_shared_parameters() {
  std::vector<bool> is_used(graph_.layout().parameters().size());
  for (std::size_t i = stages_.size(); i-- > 0;) {
    const Range parameters = graph_.nodes()[stages_[i].node].parameters;
    if (parameters.size() == 0) continue;
    stages_[i].is_shared_later = is_used[parameters.begin];
    is_used[parameters.begin] = true;
  }
}

std::vector<bool> ExecutionPlan::find_contiguous() const {
  const std::vector<Node>& nodes = graph_.nodes();
  std::vector<bool> is_contiguous(nodes.size());
  for (const Stage& stage : stages_) {
    const Node& node = nodes[stage.node];
    if (node.is_any_of<op::Linear, op::BatchNorm>() && node.groups() > 1)
      is_contiguous[node.inputs[0]] = is_contiguous[stage.output] = true;
    // A result that may take the place of its input must lie as that has to.
    if (!node.inputs.empty() && is_contiguous[node.inputs[0]] && works_in_place(node, nodes[node.inputs[0]]))
      is_contiguous[stage.output] = true;
  }
  return is_contiguous;
}

void ExecutionPlan::place_tensors(const std::vector<bool>& is_skipped) {
  const std::vector<Node>& nodes = graph_.nodes();
  const std::vector<const Node*> readers = only_readers(nodes);
  const std::vector<bool> is_contiguous = find_contiguous();
  const auto needs_place = [&](std::size_t i) {
    return tensors_[i].block == kDenseBlock && !is_skipped[i] && !is_view(nodes[i]);
  };
  // A concatenation is placed before its parts, so that they can be written straight into it.
  for (std::size_t i = nodes.size(); i-- > 0;) {
    const Node& node = nodes[i];
    if (needs_place(i)) {
      tensors_[i].block = blocks_.size();
      const bool is_padded = !node.list && node.width != 1 && !is_contiguous[i];
      blocks_.push_back({node.list, node.width, is_padded ? Workspace::stride_for(node.width) : node.width});
    }
    if (node.inputs.empty()) continue;
    if (const std::size_t input = node.inputs[0];
        needs_place(input) && readers[input] != nullptr && works_in_place(node, nodes[input]))
      tensors_[input] = tensors_[i];
    if (node.as<op::Concat>() == nullptr) continue;
    std::size_t first = tensors_[i].first;
    for (const std::size_t input : node.inputs) {
      if (needs_place(input) && nodes[input].width > 1 && !is_contiguous[input])
        tensors_[input] = {tensors_[i].block, first};
      first += nodes[input].width;
    }
  }
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    if (const auto* slice = nodes[i].as<op::Slice>()) {
      const Tensor& whole = tensors_[nodes[i].inputs[0]];
      tensors_[i] = {whole.block, whole.first + slice->first};
    }
  }
}

void ExecutionPlan::describe_values() {
  const std::vector<Node>& nodes = graph_.nodes();
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    const Node& node = nodes[i];
    Tensor& tensor = tensors_[i];
    if (const auto* slice = node.as<op::Slice>()) {
      const std::size_t of_whole = tensors_[node.inputs[0]].gradient_columns;
      tensor.gradient_columns = std::min(of_whole - std::min(of_whole, slice->first), node.width);
    } else if (node.as<op::Concat>() != nullptr) {
      std::size_t first = 0;
      for (const std::size_t input : node.inputs) {
        if (tensors_[input].gradient_columns > 0) tensor.gradient_columns = first + tensors_[input].gradient_columns;
        first += nodes[input].width;
      }
    } else {
      const auto needs_gradient = [&](std::size_t input) { return tensors_[input].gradient_columns > 0; };
      if (has_trained_weights(node) || std::ranges::any_of(differentiable_inputs(node), needs_gradient))
        tensor.gradient_columns = node.width;
    }
    const bool keeps_zeros = node.is_any_of<op::Slice, op::Dropout>();
    tensor.is_sparse = is_relu(node) || (keeps_zeros && tensors_[node.inputs[0]].is_sparse);
  }
}

void ExecutionPlan::bound_tiles() {
  // A tile's tensors and their gradients should fit in the last cache. But each tile also passes over
  // all weights, so a graph with many keeps larger tiles, and products of fewer rows than the least would be slow.
  constexpr std::size_t kCacheValues = (std::size_t{16} << 20U) / sizeof(float);
  constexpr std::size_t kValuesForAWeight = 16;
  constexpr std::size_t kLeastRows = 64;
  std::size_t values_in_a_row = 1;
  for (const Block& block : blocks_) values_in_a_row += block.list ? 0 : 2 * block.stride;
  const std::size_t room = std::max(kCacheValues, kValuesForAWeight * graph_.layout().size());
  most_tile_rows_ = std::clamp(room / values_in_a_row / kLeastRows * kLeastRows, kLeastRows, Tile::kMostRows);
}

}  // namespace shoal
