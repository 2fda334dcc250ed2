#include "operators/tile_state.h"

#include <algorithm>
#include <utility>

namespace shoal {

using kernels::ConstMatrix;
using kernels::Matrix;

TileState::TileState(const ExecutionPlan& plan, Precision precision)
    : plan_(plan),
      matmul_(precision),
      lists_(plan.graph().inputs().fields.size()),
      values_(plan.blocks().size()),
      gradients_(plan.blocks().size()),
      written_(plan),
      masks_(plan.graph().nodes().size()),
      has_mask_(masks_.size()),
      other_lists_(lists_.size()) {}

void TileState::begin_forward(const float* weights, const Tile& tile) {
  weights_ = weights;
  tile_ = &tile;
  whole_tile_ = nullptr;
  shared_columns_ = {};
  find_lists();
  for (std::size_t i = 0; i < values_.size(); ++i)
    values_[i].resize(std::max<std::size_t>(lines_of(plan_.blocks()[i]), 1) * plan_.blocks()[i].stride);
  std::ranges::fill(has_mask_, 0);
}

void TileState::begin_backward(const Tile& tile, float* weight_gradients, std::span<float* const> row_gradients) {
  tile_ = &tile;
  weight_gradients_ = weight_gradients;
  row_gradients_ = row_gradients;
  for (std::size_t i = 0; i < values_.size(); ++i) gradients_[i].resize(values_[i].size());
  written_.reset();
}

void TileState::restrict_to_first_row(bool is_on) {
  if (is_on == (whole_tile_ != nullptr)) return;
  std::swap(lists_, other_lists_);
  std::ranges::fill(has_mask_, 0);
  if (!is_on) {
    tile_ = std::exchange(whole_tile_, nullptr);
    return;
  }
  first_row_ = *tile_;
  first_row_.dense.rows = 1;
  whole_tile_ = std::exchange(tile_, &first_row_);
  find_lists();
}

void TileState::find_lists() {
  for (std::size_t field = 0; field < lists_.size(); ++field) {
    if (plan_.graph().inputs().fields[field].is_list) find_list(field);
  }
}

void TileState::find_list(std::size_t field) {
  const auto [table, index, count] = plan_.field(field);
  const TableInput& input = tile_->tables[table];
  List& list = lists_[field];
  list.starts.resize(tile_->rows() + 1);
  list.starts[0] = 0;
  for (std::size_t row = 0, at = index; row < tile_->rows(); ++row, at += count)
    list.starts[row + 1] = list.starts[row] + input.list_starts[at + 1] - input.list_starts[at];
  list.slots.resize(list.starts[tile_->rows()]);
  list.rows.resize(list.slots.size());
  for (std::size_t row = 0, at = index; row < tile_->rows(); ++row, at += count) {
    const std::size_t size = list.starts[row + 1] - list.starts[row];
    std::copy_n(input.list_slots + input.list_starts[at], size, list.slots.data() + list.starts[row]);
    std::fill_n(list.rows.data() + list.starts[row], size, row);
  }
}

std::size_t TileState::lines_of(const ExecutionPlan::Block& block) const {
  return block.list ? lists_[*block.list].slots.size() : tile_->rows();
}

Matrix TileState::view(std::size_t node, std::vector<Buffer<float>>& blocks) const {
  const ExecutionPlan::Tensor& tensor = plan_.tensor(node);
  const ExecutionPlan::Block& block = plan_.blocks()[tensor.block];
  return {blocks[tensor.block].data() + tensor.first, lines_of(block), plan_.graph().nodes()[node].width, block.stride};
}

ConstMatrix TileState::value(std::size_t node) const {
  const ExecutionPlan::Tensor& tensor = plan_.tensor(node);
  const std::size_t width = plan_.graph().nodes()[node].width;
  if (tensor.block == ExecutionPlan::kDenseBlock) return tile_->dense.slice(tensor.first, width);
  if (is_in_weights(node)) return {weights_ + tensor.first, tile_->rows(), width, 0};
  const ExecutionPlan::Block& block = plan_.blocks()[tensor.block];
  return {values_[tensor.block].data() + tensor.first, lines_of(block), width, block.stride};
}

const kernels::NonzeroMask& TileState::nonzeros(std::size_t node) {
  if (std::exchange(has_mask_[node], 1) == 0) masks_[node].find(value(node));
  return masks_[node];
}

auto TileState::clearing(std::size_t node) {
  return [all = view(node, gradients_)](Range columns) {
    for (std::size_t line = 0; line < all.rows; ++line)
      std::fill_n(all.row(line) + columns.begin, columns.size(), 0.0F);
  };
}

Matrix TileState::gradient(std::size_t node) {
  if (is_in_weights(node))
    return {weight_gradients_ + plan_.tensor(node).first, tile_->rows(), plan_.graph().nodes()[node].width, 0};
  written_.complete(node, clearing(node));
  return view(node, gradients_);
}

TileState::GradientTarget TileState::gradient_target(std::size_t node, std::size_t columns) {
  if (is_in_weights(node)) return {gradient(node).left(columns), true};
  const bool adds = written_.claim(node, columns, clearing(node));
  return {view(node, gradients_).left(columns), adds};
}

}  // namespace shoal
