#pragma once

#include <array>

#include "device/network.h"
#include "device/table_exchange.h"

namespace shoal::device {

/// Takes one worker's training steps on its device. The host runs ahead of the device: the next batches are copied, and
/// their table rows found, while this one computes. It borrows the model.
class DeviceTrainer {
 public:
  /// What decides the steps, besides the model.
  struct Settings {
    Precision precision = Precision::kFp32;
    std::uint64_t seed = 0;
    float logit_offset = 0;
    bool listwise = false;
    float pointwise_weight = 0;
    std::size_t usual_rows = 0;  ///< The worker has about so many rows of a batch.
  };

  /// At most so many steps are under way at once.
  static constexpr std::size_t kDepth = 3;

  DeviceTrainer(DeviceModel& model, const Settings& settings);

  bool is_full() const { return begun_ - finished_ == kDepth; }

  /// Begins a step, unless the trainer `is_full`. `staged` must stay as it is until the step has finished. If `outputs`
  /// is set, it gets those that the model had before the step, without noise.
  void begin_step(StagedBatch& staged, const UpdateContext& context, std::size_t batch_rows, float* outputs);
  /// Waits for the earliest step that is under way, if any is, and returns the sum of its rows' losses.
  std::optional<double> finish_step();

 private:
  /// The memory of one of the steps under way, and the recording of a step that works on it.
  struct StepBuffers {
    std::optional<DeviceBatch> batch;
    std::unique_ptr<Device::Recording> recording;
  };

  void set_step_values(StagedBatch& batch, const UpdateContext& context, std::size_t batch_rows);
  void make_room(const StagedBatch& batch);
  /// Launches all of a step that follows the lookup.
  void compute(DeviceBatch& batch, StepResult* result);
  /// Returns the gradients of the outputs.
  Tensor add_losses(const DeviceBatch& batch, const Tensor& outputs);
  void update(DeviceBatch& batch);

  DeviceModel& model_;
  Device& device_;
  Settings settings_;
  TableExchange exchange_;
  BatchSize room_;
  std::optional<DeviceNetwork> network_;
  DeviceArray<float> output_gradients_;
  DeviceArray<RowLoss> losses_;
  DeviceArray<float> largest_gradient_;
  std::array<StepBuffers, kDepth> buffers_;
  PinnedArray<StepResult> results_;
  std::vector<kernels::UpdateParams> updates_;
  bool is_planned_ = false;  ///< The first step in new room allocates memory and plans products, so it is not recorded.
  std::uint64_t begun_ = 0;
  std::uint64_t finished_ = 0;
};

}  // namespace shoal::device
