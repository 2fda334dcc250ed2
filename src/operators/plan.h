#pragma once

#include <optional>
#include <vector>

#include "graph/graph.h"
#include "shoal/options.h"

namespace shoal {

/// Says how a graph is run: which nodes are fused into one stage, where each tensor lies in memory, and which
/// gradients are needed. It is made once, before the first step.
class ExecutionPlan {
 public:
  /// A node that is run, with the later nodes that are fused into it.
  struct Stage {
    std::size_t node = 0;
    std::size_t output = 0;               ///< The stage writes this node's tensor, and skips those on the way to it.
    bool has_relu = false;                ///< A ReLU follows the linear layer or the batch normalization.
    std::optional<std::size_t> dropout;   ///< This dropout follows that ReLU.
    std::optional<std::size_t> wide_sum;  ///< The lookup also computes this sum over the same table rows.
    std::optional<std::size_t> pair_sum;  ///< With a wide sum, the lookup also computes this sum of its pairs.
    bool is_shared_later = false;  ///< A later stage has the same parameters, and so writes their gradients first.
  };

  /// A matrix in a thread's workspace. It holds several tensors if they are slices or parts of a concatenation, or if
  /// one is computed in the place of another, which spares copies. Their gradients lie in the same way in a second
  /// matrix.
  struct Block {
    std::optional<std::size_t> list;  ///< If this is set, the block has a line for each id of that field.
    std::size_t width = 0;
    std::size_t stride = 0;
  };
  /// This stands for the tile's dense values, which are no part of the workspace.
  static constexpr std::size_t kDenseBlock = SIZE_MAX;
  /// This stands for the model's weights, as a matrix with a stride of 0. An `op::Parameter` stays there if all its
  /// readers can take that, and they then add straight to the weights' gradients.
  static constexpr std::size_t kWeightsBlock = SIZE_MAX - 1;

  /// The place of one node's tensor, and what is known of its values. An operator's own result of one column is always
  /// contiguous, and so are the input and the result of a layer with groups.
  struct Tensor {
    std::size_t block = kDenseBlock;
    std::size_t first = 0;             ///< This is its first column in the block.
    std::size_t gradient_columns = 0;  ///< Only so many first columns depend on weights, and need a gradient.
    bool is_sparse = false;            ///< A ReLU has made many of its values zero, and none is negative.
  };

  /// The place of a field's ids in the `TableInput` of its table.
  struct FieldPlace {
    std::size_t table = 0;
    std::size_t index = 0;  ///< This counts the table's fields of the same kind, single ids or lists.
    std::size_t count = 0;  ///< The table has so many fields of that kind.
  };

  /// The plan borrows the graph.
  explicit ExecutionPlan(const Graph& graph);

  const Graph& graph() const { return graph_; }
  const std::vector<Stage>& stages() const { return stages_; }
  const std::vector<Block>& blocks() const { return blocks_; }
  const Tensor& tensor(std::size_t node) const { return tensors_[node]; }
  const FieldPlace& field(std::size_t field) const { return fields_[field]; }

  /// Returns the table if `fields` are exactly its fields of single ids, in order. One kernel then gathers them all.
  std::optional<std::size_t> whole_table(const std::vector<std::size_t>& fields) const;
  /// Returns whether a node is a linear layer that is large enough for `Matmul`. Only those can round their operands.
  bool uses_matmul(const Node& node) const;
  /// Returns whether any product of a forward pass is in `precision`, which is bf16 or int8, when that is asked for.
  bool has_product_in(Precision precision) const;
  /// Returns the most rows that a tile should have, which is fewer for a graph whose tensors would overflow the cache.
  std::size_t most_tile_rows() const { return most_tile_rows_; }

 private:
  void place_fields();
  void place_parameters();
  /// Makes the stages, and returns for each node whether its tensor is skipped.
  std::vector<bool> fuse();
  void fuse_lookup(Stage& stage, std::vector<bool>& is_fused) const;
  void find_shared_parameters();
  /// Returns for each node whether its tensor must be contiguous for a layer with groups.
  std::vector<bool> find_contiguous() const;
  void place_tensors(const std::vector<bool>& is_skipped);
  void describe_values();
  void bound_tiles();

  const Graph& graph_;
  std::vector<FieldPlace> fields_;
  std::vector<Stage> stages_;
  std::vector<Block> blocks_;
  std::vector<Tensor> tensors_;
  std::size_t most_tile_rows_ = 0;
};

}  // namespace shoal
