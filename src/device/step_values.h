#pragma once

#include <algorithm>

#include "device/tensor.h"
#include "kernels/update.h"

namespace shoal::device {

/// The numbers that change from step to step. They travel with the batch, so that one recording of the launches serves
/// all steps.
struct StepValues {
  /// Returns the optimizers' parameters, which follow in memory: those of each dense tensor, and then of each part of
  /// each table.
  SHOAL_HOST_DEVICE const kernels::UpdateParams* updates() const {
    return reinterpret_cast<const kernels::UpdateParams*>(this + 1);
  }

  std::uint64_t steps_taken = 0;
  Index rows = 0;         ///< This worker has so many rows. The tensors may have room for more, which is *padding*.
  float loss_factor = 1;  ///< This is one over the rows of all workers.
  float lag = 0;          ///< The moving average does not yet follow this share of the step's change.
};

/// What a step tells the host. It lies in pinned memory.
struct StepResult {
  double loss = 0;
  Index has_overflowed = 0;  ///< A gradient was not finite, or too large for `FixedPoint`.
};

/// Sums gradients as 64-bit integers. Many threads add to the gradient of one embedding, in any order, and a sum of
/// integers is the same in all orders. The unit is about 2⁻³⁶ of the step's largest gradient of an output.
struct FixedPoint {
  SHOAL_HOST_DEVICE float units_in_one() const {
    constexpr Index kBias = 127;
    constexpr Index kFractionBits = 36;
    const Index exponent = std::max<Index>(same_bits<Index>(*largest_gradient) >> 23U, kBias / 2);
    return same_bits<float>((2 * kBias + kFractionBits - exponent) << 23U);
  }

  /// Adds a term that is already multiplied by `units_in_one`.
  SHOAL_HOST_DEVICE void add(std::int64_t* sum, float units) const {
    if (std::abs(units) < 0x1p55F) {
      atomic_add(sum, std::llrint(units));
    } else {
      result->has_overflowed = 1;
    }
  }

  /// Returns a sum, still in units.
  SHOAL_HOST_DEVICE float read(std::int64_t sum) const {
    const auto units = static_cast<float>(sum);
    if (std::abs(units) > 0x1p62F) result->has_overflowed = 1;
    return units;
  }

  const float* largest_gradient = nullptr;
  StepResult* result = nullptr;
};

}  // namespace shoal::device
