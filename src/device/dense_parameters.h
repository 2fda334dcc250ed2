#pragma once

#include "device/memory.h"
#include "graph/parameters.h"
#include "optim/stack.h"

namespace shoal::device {

/// A model's dense parameters on a device, with their gradients, their optimizers' state and their moving average. They
/// lie as in a `DenseSlice`, except that each line of a matrix is padded with zeros, as fast products need.
class DenseParameters {
 public:
  /// The stack has a part for each of the layout's parameters, unless nothing is trained. With `keeps_bf16`, the
  /// weights are also kept rounded to that. The object borrows the device and the layout.
  DenseParameters(Device& device, const ParameterLayout& layout, OptimizerStack stack, bool keeps_bf16);

  const OptimizerStack& stack() const { return stack_; }

  /// These copy the values of a `DenseSlice` to the device and back.
  void load(std::span<const float> values);
  void store(std::span<float> values);

  /// Each of these gives all parameters as one line, from which `part_of` takes one.
  Tensor weights() const { return Tensor::of(values_.data(), size_, 0); }
  Tensor gradients() const { return Tensor::of(gradients_.data(), size_, 0); }
  Tensor rounded() const { return {rounded_.data(), nullptr, static_cast<Index>(size_), 0, true}; }
  /// Computes the weights to score with, which are their moving average if there is one.
  Tensor average();
  Tensor part_of(const Tensor& all, std::size_t parameter) const;

  /// Takes one step of the optimizers.
  void update(Stream stream, const StepValues* step);

 private:
  /// Where one parameter lies on the device.
  struct Place {
    std::size_t offset;
    std::size_t lines;
    std::size_t columns;
    std::size_t stride;
  };

  /// Calls `use(offset on the host, offset on the device, count)` for each line of each vector.
  template <typename Use>
  void for_each_line(const Use& use) const;
  float* offsets() const { return stack_.average ? values_.data() + values_.size() - size_ : nullptr; }

  Device& device_;
  const ParameterLayout& layout_;
  OptimizerStack stack_;
  std::vector<Place> places_;
  std::size_t size_ = 0;
  DeviceArray<WeightBlock> blocks_;
  DeviceArray<float> values_;
  DeviceArray<float> gradients_;
  DeviceArray<Bf16> rounded_;
  DeviceArray<float> average_;
  DeviceArray<float> squares_;
  PinnedArray<float> on_host_;
};

}  // namespace shoal::device
