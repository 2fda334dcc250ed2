#pragma once

#include "device/network.h"
#include "device/table_exchange.h"

namespace shoal::device {

/// Scores preprocessed rows on a device, in fp32, as a `Scorer` does on the CPU. It borrows the model.
class DeviceScorer {
 public:
  explicit DeviceScorer(DeviceModel& model) : model_(model), exchange_(model) {}

  /// Writes the scores of `rows` as [rows, outputs], from the moving average after `steps_taken` if there is one. All
  /// workers call it together, with or without rows. Returns whether any of them had some.
  bool score(const Rows& rows, std::uint64_t steps_taken, float* scores);

 private:
  void use_fallbacks();

  DeviceModel& model_;
  TableExchange exchange_;
  StagedBatch staged_;
  BatchSize room_;
  std::optional<DeviceBatch> batch_;
  std::optional<DeviceNetwork> network_;
};

}  // namespace shoal::device
