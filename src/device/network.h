#pragma once

#include "device/pass.h"

namespace shoal::device {

/// Runs a model's graph on a device, as a `NetworkRunner` does on the CPU, for any batch that fits in some room.
class DeviceNetwork {
 public:
  /// The network borrows the model.
  DeviceNetwork(DeviceModel& model, const BatchSize& room, Precision precision);

  Pass& pass() { return pass_; }

  /// Returns the graph's outputs. The arguments are those of `Pass::begin_forward`. Row kernels may still wait in the
  /// launcher, so that those of the caller are fused with them.
  Tensor forward(DeviceBatch& batch, const Tensor& weights, std::optional<Random> noise = {});
  /// Follows `forward`. The stream of products then follows all its work, and has the dense gradients.
  void backward(const Tensor& output_gradients);

  /// Copies the first `rows` of the outputs to the host, and returns when they are there.
  void download(const Tensor& outputs, std::size_t rows, float* to);

 private:
  std::vector<ExecutionPlan::Stage> stages_;
  Pass pass_;
  DeviceArray<float> outputs_;
  PinnedArray<float> on_host_;
};

}  // namespace shoal::device
