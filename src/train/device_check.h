#pragma once

#include <functional>

#include "strategy/exchange.h"
#include "train/trainable.h"

namespace shoal {

/// Takes one training step with a new model on the CPU and on a GPU, to find a faulty device, driver or library before
/// it can spoil a run.
struct DeviceCheck {
  using MakeLearner = std::function<std::unique_ptr<Learner>(Exchange&)>;

  /// Throws if the two steps differ in their loss, their weights or their optimizers' state by more than rounding to
  /// `precision` can explain.
  void run(const Rows& rows, Precision precision) const;

  ClipOptions clip;
  std::function<void(Exchange&)> add_model;
  MakeLearner on_cpu;
  MakeLearner on_device;
};

}  // namespace shoal
