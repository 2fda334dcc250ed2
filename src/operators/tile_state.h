#pragma once

#include <vector>

#include "base/buffer.h"
#include "kernels/broadcast.h"
#include "kernels/matmul.h"
#include "operators/plan.h"
#include "operators/tile.h"
#include "operators/written_gradients.h"

namespace shoal {

/// Says something of each column of a tensor.
using ColumnFlags = std::vector<bool>;

/// All that one thread's operators read and write while they work on a tile: the weights, the tensors, and the
/// gradients of both. Its memory grows with the first tiles, and is then reused.
class TileState {
 public:
  /// The ids that one field of lists has in the tile. They are the lines of the field's list tensors.
  struct List {
    Buffer<std::uint32_t> slots;
    Buffer<std::uint32_t> rows;    ///< Each id belongs to this row of the tile.
    Buffer<std::uint32_t> starts;  ///< Row r has the ids from `starts[r]` up to `starts[r + 1]`.
  };

  /// The gradient of an input, for an operator to write its term into.
  struct GradientTarget {
    kernels::Matrix matrix;
    bool adds = false;  ///< If this is false, the matrix holds nothing yet, and all of it must be overwritten.
  };

  TileState(const ExecutionPlan& plan, Precision precision);

  void begin_forward(const float* weights, const Tile& tile);
  /// Follows the forward pass over the same tile, with the arguments of `NetworkRunner::backward`.
  void begin_backward(const Tile& tile, float* weight_gradients, std::span<float* const> row_gradients);

  /// While this is on, the operators see a tile of the first row alone, whose values lie where they do in the whole.
  void restrict_to_first_row(bool is_on);
  /// Says, for each node, which columns have the same value in all rows of this tile. It borrows the flags.
  void set_shared_columns(std::span<const ColumnFlags> columns) { shared_columns_ = columns; }
  /// Returns null if that has not been said.
  const ColumnFlags* shared_columns(std::size_t node) const {
    return shared_columns_.empty() ? nullptr : &shared_columns_[node];
  }

  const Tile& tile() const { return *tile_; }
  const float* weights() const { return weights_; }
  float* weight_gradients() const { return weight_gradients_; }
  float* row_gradients(std::size_t table) const { return row_gradients_[table]; }
  const List& list(std::size_t field) const { return lists_[field]; }
  kernels::Matmul& matmul() { return matmul_; }

  kernels::ConstMatrix value(std::size_t node) const;
  /// Returns where the node's operator writes its result.
  kernels::Matrix output(std::size_t node) { return view(node, values_); }
  /// Returns the mask of a tensor's nonzeros, which is found once in a tile.
  const kernels::NonzeroMask& nonzeros(std::size_t node);

  /// Returns how many of a tensor's first columns need a gradient.
  std::size_t gradient_columns(std::size_t node) const { return plan_.tensor(node).gradient_columns; }
  /// Returns whether any operator has written to a tensor's gradient.
  bool has_gradient(std::size_t node) { return written_.has_any(node); }
  /// Returns a tensor's gradient so far, which is 0 where nothing has been written. Its readers may add to it, and then
  /// the operator that made the tensor may overwrite it.
  kernels::Matrix gradient(std::size_t node);
  /// Returns the first `columns` of a tensor's gradient. Unlike `gradient`, it spares the first writer the zeros.
  GradientTarget gradient_target(std::size_t node, std::size_t columns);

 private:
  bool is_in_weights(std::size_t node) const { return plan_.tensor(node).block == ExecutionPlan::kWeightsBlock; }
  std::size_t lines_of(const ExecutionPlan::Block& block) const;
  kernels::Matrix view(std::size_t node, std::vector<Buffer<float>>& blocks) const;
  auto clearing(std::size_t node);
  void find_lists();
  void find_list(std::size_t field);

  const ExecutionPlan& plan_;
  kernels::Matmul matmul_;
  const Tile* tile_ = nullptr;
  const float* weights_ = nullptr;
  float* weight_gradients_ = nullptr;
  std::span<float* const> row_gradients_;

  std::vector<List> lists_;            ///< There is one for each field.
  std::vector<Buffer<float>> values_;  ///< There is one for each block, as in the next.
  std::vector<Buffer<float>> gradients_;
  WrittenGradients written_;
  std::vector<kernels::NonzeroMask> masks_;  ///< There is one for each node, as in the next.
  std::vector<char> has_mask_;

  std::span<const ColumnFlags> shared_columns_;
  Tile first_row_;
  const Tile* whole_tile_ = nullptr;  ///< This is set while the tile is restricted to its first row.
  std::vector<List> other_lists_;     ///< The lists of the whole tile wait here meanwhile.
};

}  // namespace shoal
