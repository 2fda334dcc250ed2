#include "operators/plan.h"

#include <algorithm>
#include <array>

#include "kernels/sparse_matmul.h"
#include "kernels/workspace.h"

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

bool is_view(const Node& node) { return node.as<op::Dense>() != nullptr || node.as<op::Slice>() != nullptr; }

/// Returns whether `node` may write its result over `input`, if no other node reads that. Neither of their backward
/// passes then needs the lost values.
bool works_in_place(const Node& node, const Node& input) {
  return (node.as<op::Add>() != nullptr || is_relu(node)) &&
         (input.as<op::Add>() != nullptr || input.as<op::Linear>() != nullptr);
}

}  // namespace

ExecutionPlan::ExecutionPlan(const Graph& graph) : graph_(graph), tensors_(graph.nodes().size()) {
  place_fields();
  place_tensors(fuse());
  describe_values();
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
  return node.as<op::Linear>() != nullptr && !node.list && node.width >= kernels::kLeastSparseColumns &&
         graph_.nodes()[node.inputs[0]].width > 0;
}

bool ExecutionPlan::has_product_in(Precision precision) const {
  return std::ranges::any_of(graph_.nodes(), [&](const Node& node) {
    return uses_matmul(node) && (precision != Precision::kInt8 || tensors_[node.inputs[0]].is_sparse);
  });
}

std::vector<bool> ExecutionPlan::fuse() {
  const std::vector<Node>& nodes = graph_.nodes();
  const std::vector<const Node*> readers = only_readers(nodes);
  std::vector<bool> is_fused(nodes.size());
  std::vector<bool> is_skipped(nodes.size());
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    if (is_fused[i] || is_view(nodes[i])) continue;
    Stage& stage = stages_.emplace_back(Stage{.node = i, .output = i});
    const auto take_in_reader = [&] {
      is_skipped[stage.output] = true;
      stage.output = static_cast<std::size_t>(readers[stage.output] - nodes.data());
      is_fused[stage.output] = true;
    };
    if (nodes[i].as<op::Lookup>() != nullptr) fuse_lookup(stage, is_fused);
    const auto* linear = nodes[i].as<op::Linear>();
    stage.has_relu = linear != nullptr && linear->has_bias && readers[i] != nullptr && is_relu(*readers[i]);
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

void ExecutionPlan::place_tensors(const std::vector<bool>& is_skipped) {
  const std::vector<Node>& nodes = graph_.nodes();
  const std::vector<const Node*> readers = only_readers(nodes);
  const auto needs_place = [&](std::size_t i) {
    return tensors_[i].block == kDenseBlock && !is_skipped[i] && !is_view(nodes[i]);
  };
  // A concatenation is placed before its parts, so that they can be written straight into it.
  for (std::size_t i = nodes.size(); i-- > 0;) {
    const Node& node = nodes[i];
    if (needs_place(i)) {
      tensors_[i].block = blocks_.size();
      blocks_.push_back(
          {node.list, node.width, node.list || node.width == 1 ? node.width : Workspace::stride_for(node.width)});
    }
    if (node.inputs.empty()) continue;
    if (const std::size_t input = node.inputs[0];
        needs_place(input) && readers[input] != nullptr && works_in_place(node, nodes[input]))
      tensors_[input] = tensors_[i];
    if (node.as<op::Concat>() == nullptr) continue;
    std::size_t first = tensors_[i].first;
    for (const std::size_t input : node.inputs) {
      if (needs_place(input) && nodes[input].width > 1) tensors_[input] = {tensors_[i].block, first};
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
      const bool reads_table = node.inputs.empty() && node.as<op::Dense>() == nullptr;
      const auto needs_gradient = [&](std::size_t input) { return tensors_[input].gradient_columns > 0; };
      if (reads_table || node.parameters.size() > 0 || std::ranges::any_of(node.inputs, needs_gradient))
        tensor.gradient_columns = node.width;
    }
    const bool keeps_zeros = node.as<op::Slice>() != nullptr || node.as<op::Dropout>() != nullptr;
    tensor.is_sparse = is_relu(node) || (keeps_zeros && tensors_[node.inputs[0]].is_sparse);
  }
}

}  // namespace shoal
