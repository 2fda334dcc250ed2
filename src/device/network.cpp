#include "device/network.h"

#include "device/operators.h"

namespace shoal::device {

DeviceNetwork::DeviceNetwork(DeviceModel& model, const BatchSize& room, Precision precision)
    : pass_(model, room, precision) {
  for (const ExecutionPlan::Stage& stage : model.plan.stages()) {
    stages_.push_back(stage);
    for (const std::optional<std::size_t> fused : {stage.wide_sum, stage.pair_sum}) {
      if (fused) stages_.push_back({*fused, *fused});
    }
  }
}

Tensor DeviceNetwork::forward(DeviceBatch& batch, const Tensor& weights, std::optional<Random> noise) {
  pass_.begin_forward(batch, weights, noise);
  for (const ExecutionPlan::Stage& stage : stages_) run_forward({pass_, stage});
  return pass_.value(pass_.model().graph().nodes().size() - 1);
}

void DeviceNetwork::backward(const Tensor& output_gradients) {
  pass_.pass_gradient(output_gradients, pass_.model().graph().nodes().size() - 1);
  for (std::size_t i = stages_.size(); i-- > 0;) run_backward({pass_, stages_[i]});
  pass_.launcher().end_backward();
}

void DeviceNetwork::download(const Tensor& outputs, std::size_t rows, float* to) {
  Device& device = *pass_.model().device;
  float* packed = outputs_.reserve(device, std::size_t{pass_.rows()} * outputs.columns);
  pass_.launcher().add(MultiplyAdd::copy(outputs, false, Tensor::of(packed, outputs.columns, outputs.columns)));
  std::ranges::copy(on_host_.download(pass_.launcher().flush(), Stream::kMain, packed, rows * outputs.columns), to);
}

}  // namespace shoal::device
