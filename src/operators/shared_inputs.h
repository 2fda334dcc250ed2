#pragma once

#include <vector>

#include "operators/operator.h"

// In a request of one user and many items, much of each row is *shared*: it has the same value in all rows of a tile.

namespace shoal {

/// Finds the tensors and the columns that depend only on a tile's shared inputs, and computes those tensors once.
class SharedInputs {
 public:
  /// It borrows the plan.
  explicit SharedInputs(const ExecutionPlan& plan) : plan_(plan) {}

  /// Runs the `operators` of all stages forward, on the tile that `state` has begun.
  void forward(std::span<const std::unique_ptr<Operator>> operators, TileState& state);

 private:
  /// Returns whether each of the tile's fields is shared, and then each of its dense values.
  ColumnFlags find_inputs(const TileState& state) const;
  void describe_tensors();
  /// Returns which of a node's columns are shared, or nothing if that is so of either all or none.
  ColumnFlags columns_of(const Node& node) const;

  const ExecutionPlan& plan_;
  ColumnFlags inputs_;
  // These follow from the `inputs_`, and have an entry for each node.
  std::vector<ColumnFlags> columns_;
  std::vector<bool> is_shared_;
  std::vector<bool> needs_all_rows_;  ///< An operator that runs on every row reads the tensor.
};

/// Computes a linear layer's product where some columns of its input are shared. Those are multiplied once.
class PartlySharedProduct {
 public:
  /// Returns whether enough columns are shared, though not all, to repay copying the others.
  static bool is_worthwhile(const ColumnFlags& is_shared);

  /// Call it whenever the weights have changed.
  void forget_weights() { is_shared_.clear(); }
  /// `weights` is [outputs, inputs].
  void multiply(kernels::Matmul& matmul, const kernels::LeftOperand& input, const ColumnFlags& is_shared,
                kernels::ConstMatrix weights, const kernels::Result& out);

 private:
  void copy_own_columns(kernels::ConstMatrix from, Workspace& to) const;
  kernels::EmbeddingSlots own_slots(const kernels::EmbeddingSlots& all, std::size_t rows);

  ColumnFlags is_shared_;
  std::vector<Range> own_columns_;  ///< These are the columns that are not shared.
  Workspace own_weights_;
  kernels::RightOperand packed_weights_;
  Workspace own_inputs_;
  Buffer<std::uint32_t> own_slots_;
  std::vector<float> shared_inputs_;
  std::vector<float> shared_term_;
};

}  // namespace shoal
