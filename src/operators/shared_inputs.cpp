#include "operators/shared_inputs.h"

#include <algorithm>

#include "kernels/layers.h"

namespace shoal {
namespace {

bool has_one_list(const TileState::List& list, std::size_t rows) {
  const std::size_t size = list.starts[1];
  for (std::size_t row = 1; row <= rows; ++row) {
    if (list.starts[row] != row * size) return false;
  }
  return std::equal(list.slots.begin() + size, list.slots.end(), list.slots.begin());
}

template <typename T>
bool has_one_value(const T* values, std::size_t rows, std::size_t stride) {
  for (std::size_t row = 1; row < rows; ++row) {
    if (values[row * stride] != values[0]) return false;
  }
  return true;
}

/// Copies the lines of a tensor's first row to its other rows.
void repeat_first_row(const Node& node, kernels::Matrix tensor, const TileState& state) {
  const std::size_t lines = node.list ? state.list(*node.list).starts[1] : 1;
  for (std::size_t line = lines; line < tensor.rows; ++line)
    copy_short(tensor.row(line - lines), tensor.columns, tensor.row(line));
}

}  // namespace

void SharedInputs::forward(std::span<const std::unique_ptr<Operator>> operators, TileState& state) {
  if (ColumnFlags inputs = find_inputs(state); inputs != inputs_ || columns_.empty()) {
    inputs_ = std::move(inputs);
    describe_tensors();
  }
  state.set_shared_columns(columns_);
  for (std::size_t i = 0; i < operators.size(); ++i) {
    const ExecutionPlan::Stage& stage = plan_.stages()[i];
    state.restrict_to_first_row(is_shared_[stage.node]);
    operators[i]->forward(state);
    if (!is_shared_[stage.node]) continue;
    for (const std::optional<std::size_t> node : {std::optional(stage.output), stage.wide_sum, stage.pair_sum}) {
      if (!node || !needs_all_rows_[*node]) continue;
      state.restrict_to_first_row(false);
      repeat_first_row(plan_.graph().nodes()[*node], state.output(*node), state);
    }
  }
  state.restrict_to_first_row(false);
}

ColumnFlags SharedInputs::find_inputs(const TileState& state) const {
  const Tile& tile = state.tile();
  ColumnFlags flags;
  for (const GraphInputs::Field& field : plan_.graph().inputs().fields) {
    const auto [table, index, count] = plan_.field(flags.size());
    flags.push_back(field.is_list ? has_one_list(state.list(flags.size()), tile.rows())
                                  : has_one_value(tile.tables[table].slots + index, tile.rows(), count));
  }
  for (std::size_t column = 0; column < plan_.graph().inputs().dense; ++column)
    flags.push_back(has_one_value(tile.dense.data + column, tile.rows(), tile.dense.stride));
  return flags;
}

void SharedInputs::describe_tensors() {
  const std::vector<Node>& nodes = plan_.graph().nodes();
  columns_.clear();
  is_shared_.clear();
  for (const Node& node : nodes) {
    bool is_shared = std::ranges::all_of(node.inputs, [&](std::size_t input) -> bool { return is_shared_[input]; });
    const auto take_fields = [&](const auto& op) {
      if constexpr (requires { op.field; }) is_shared = inputs_[op.field];
      if constexpr (requires { op.fields; })
        is_shared = std::ranges::all_of(op.fields, [&](std::size_t field) -> bool { return inputs_[field]; });
    };
    std::visit(take_fields, node.op);
    ColumnFlags columns = node.list ? ColumnFlags() : columns_of(node);
    if (!columns.empty()) is_shared = std::count(columns.begin(), columns.end(), false) == 0;
    columns.resize(node.width, is_shared);
    columns_.push_back(std::move(columns));
    is_shared_.push_back(is_shared);
  }
  needs_all_rows_.assign(nodes.size(), false);
  needs_all_rows_.back() = true;
  for (std::size_t i = nodes.size(); i-- > 0;) {
    const bool is_view_of_all_rows = nodes[i].as<op::Slice>() != nullptr && needs_all_rows_[i];
    if (is_shared_[i] && !is_view_of_all_rows) continue;
    for (const std::size_t input : nodes[i].inputs) needs_all_rows_[input] = true;
  }
}

ColumnFlags SharedInputs::columns_of(const Node& node) const {
  if (node.as<op::Dense>() != nullptr) return {inputs_.end() - static_cast<std::ptrdiff_t>(node.width), inputs_.end()};
  ColumnFlags all;
  for (const std::size_t input : node.inputs) all.insert(all.end(), columns_[input].begin(), columns_[input].end());
  if (node.is_any_of<op::Concat, op::Activation, op::Function, op::Dropout, op::Scale, op::BatchNorm>()) return all;
  ColumnFlags own;
  if (const auto* lookup = node.as<op::Lookup>()) {
    for (const std::size_t field : lookup->fields)
      own.insert(own.end(), plan_.graph().embedding_width(plan_.field(field).table), inputs_[field]);
  } else if (const auto* slice = node.as<op::Slice>()) {
    for (std::size_t i = 0; i < slice->size; ++i) own.push_back(all[slice->first + i]);
  } else if (const auto* gather = node.as<op::Gather>()) {
    for (const std::size_t column : gather->columns) own.push_back(all[column]);
  } else if (const auto* pieces = node.as<op::PiecewiseLinear>()) {
    for (const bool is_shared : all) own.insert(own.end(), pieces->size, is_shared);
  }
  return own;
}

bool PartlySharedProduct::is_worthwhile(const ColumnFlags& is_shared) {
  const auto count = static_cast<std::size_t>(std::count(is_shared.begin(), is_shared.end(), true));
  return 8 * count >= is_shared.size() && count < is_shared.size();
}

void PartlySharedProduct::multiply(kernels::Matmul& matmul, const kernels::LeftOperand& input,
                                   const ColumnFlags& is_shared, kernels::ConstMatrix weights,
                                   const kernels::Result& out) {
  if (is_shared != is_shared_) {
    is_shared_ = is_shared;
    own_columns_.clear();
    for (std::size_t column = 0; column < is_shared.size(); ++column) {
      if (is_shared[column]) continue;
      if (column == 0 || is_shared[column - 1]) own_columns_.push_back({column, column});
      ++own_columns_.back().end;
    }
    copy_own_columns(weights, own_weights_);
    packed_weights_.assign({own_weights_.view(), true});
  }
  const kernels::ConstMatrix x = input.values.stored;
  shared_inputs_.assign(x.data, x.data + x.columns);
  for (const Range own : own_columns_) std::fill_n(&shared_inputs_[own.begin], own.size(), 0.0F);
  shared_term_.assign(weights.rows, 0);
  if (out.relu_bias != nullptr) std::copy_n(out.relu_bias, weights.rows, shared_term_.data());
  kernels::add_row_dots(weights, shared_inputs_.data(), shared_term_.data());

  copy_own_columns(x, own_inputs_);
  matmul.multiply({{own_inputs_.view()}, nullptr, own_slots(input.embedded, x.rows), input.is_nonnegative},
                  packed_weights_, {out.matrix, false, out.relu_bias != nullptr ? shared_term_.data() : nullptr});
  if (out.relu_bias == nullptr)
    kernels::copy_or_add(x.rows, {kernels::repeated_row<const float>(shared_term_.data(), weights.rows)}, true,
                         {out.matrix});
}

void PartlySharedProduct::copy_own_columns(kernels::ConstMatrix from, Workspace& to) const {
  std::size_t columns = 0;
  for (const Range own : own_columns_) columns += own.size();
  const kernels::Matrix copy = to.resize(from.rows, columns);
  for (std::size_t row = 0; row < from.rows; ++row) {
    float* next = copy.row(row);
    for (const Range own : own_columns_)
      copy_short(from.row(row) + own.begin, own.size(), std::exchange(next, next + own.size()));
  }
}

kernels::EmbeddingSlots PartlySharedProduct::own_slots(const kernels::EmbeddingSlots& all, std::size_t rows) {
  std::vector<std::size_t> fields;
  for (std::size_t field = 0; field < all.count; ++field) {
    if (!is_shared_[field * all.dim]) fields.push_back(field);
  }
  own_slots_.resize(rows * fields.size());
  for (std::size_t row = 0, next = 0; row < rows; ++row) {
    for (const std::size_t field : fields) own_slots_[next++] = all.slots[row * all.count + field];
  }
  return {own_slots_.data(), fields.size(), all.dim};
}

}  // namespace shoal
