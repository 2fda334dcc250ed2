#pragma once

#include <map>

#include "device/batch.h"
#include "device/launcher.h"
#include "operators/written_gradients.h"

namespace shoal::device {

/// Returns whether a node is a linear layer that cuBLAS computes. One with only a few outputs is left to row kernels.
bool is_product(const Graph& graph, const Node& node);

/// All that the operators read and write on a device while they work on a batch, as a `TileState` is on the CPU. The
/// tensors lie where the `ExecutionPlan` puts them. Memory is allocated in the first pass, and never moves.
class Pass {
 public:
  /// The gradient of an input, for an operator to write its term into.
  struct GradientTarget {
    Tensor tensor;
    bool adds = false;
  };

  /// Lines are padded with zeros to a multiple of so many values, as those of the dense parameters are.
  static constexpr std::size_t kLineValues = WeightBlock::kSize;

  /// With bf16, the tensors that products read or write are stored as that. The object borrows the model.
  Pass(DeviceModel& model, BatchSize room, Precision precision);

  /// `noise` is the seed of dropout, which is set only in training.
  void begin_forward(DeviceBatch& batch, const Tensor& weights, std::optional<Random> noise);
  /// The gradients of table rows and knots can be summed only once the stream of sums has set the unit of
  /// `fixed_point`.
  void begin_backward(const FixedPoint& fixed_point);

  DeviceModel& model() const { return model_; }
  DeviceBatch& batch() const { return *batch_; }
  Launcher& launcher() { return launcher_; }
  Precision precision() const { return precision_; }
  const std::optional<Random>& noise() const { return noise_; }
  /// Returns the lines that a node's tensor has room for.
  Index lines(const Node& node) const { return static_cast<Index>(node.list ? room_.lines[*node.list] : room_.rows); }
  Index rows() const { return static_cast<Index>(room_.rows); }

  Tensor value(std::size_t node) const { return view(node, values_); }
  /// Returns a node's value as an operand of a product, with zeros up to a multiple of 8 columns, if it lies so.
  std::optional<Tensor> padded_value(std::size_t node) const;
  // These work as those of `TileState` do.
  std::size_t gradient_columns(std::size_t node) const { return model_.plan.tensor(node).gradient_columns; }
  Tensor gradient(std::size_t node);
  GradientTarget gradient_target(std::size_t node, std::size_t columns);
  GradientTarget gradient_target(std::size_t node) { return gradient_target(node, value(node).columns); }
  /// Adds `gradient` to that of a node, as `pass_gradient` does on the CPU.
  void pass_gradient(const Tensor& gradient, std::size_t node);

  // These return one of a node's parameters, counted as in `Graph::offset_of`.
  Tensor parameter(const Node& node, std::size_t number = 0) const { return part_of(weights_, node, number); }
  Tensor operand(const Node& node, std::size_t number = 0) const {
    return part_of(precision_ == Precision::kBf16 ? model_.dense.rounded() : weights_, node, number);
  }
  Tensor parameter_gradient(const Node& node, std::size_t number = 0) const {
    return part_of(model_.dense.gradients(), node, number);
  }

  /// Returns the sums of a table's gradients, as [slots, width].
  std::int64_t* row_sums(std::size_t table);
  /// Returns the unit of those sums, and makes the main stream wait until it is set.
  const FixedPoint& fixed_point();

  /// Returns memory that a node keeps under a `number` of its choice. It starts as zeros.
  template <typename T>
  T* scratch(const Node& node, int number, std::size_t size) {
    return reinterpret_cast<T*>(scratch_[{&node, number}].reserve(*model_.device, size * sizeof(T)));
  }
  /// Returns such memory as a tensor with the node's lines.
  Tensor scratch_tensor(const Node& node, int number, std::size_t columns, bool is_bf16 = false);

 private:
  Tensor part_of(const Tensor& all, const Node& node, std::size_t number) const {
    return model_.dense.part_of(all, node.parameters.begin + number);
  }
  Tensor shape_of(std::optional<std::size_t> list, std::size_t columns, bool is_bf16) const;
  Tensor view(std::size_t node, const std::vector<DeviceArray<std::byte>>& blocks) const;
  void allocate(std::vector<DeviceArray<std::byte>>& blocks) const;
  auto clearing(std::size_t node);

  DeviceModel& model_;
  BatchSize room_;
  Precision precision_;
  Launcher launcher_;
  std::vector<bool> is_bf16_;  ///< There is one for each block, as in the next two.
  std::vector<DeviceArray<std::byte>> values_;
  std::vector<DeviceArray<std::byte>> gradients_;
  WrittenGradients written_;
  std::vector<DeviceArray<std::int64_t>> row_sums_;
  std::map<std::pair<const Node*, int>, DeviceArray<std::byte>> scratch_;

  DeviceBatch* batch_ = nullptr;
  Tensor weights_;
  std::optional<Random> noise_;
  FixedPoint fixed_point_;
  bool has_unit_ = false;
};

}  // namespace shoal::device
