#pragma once

#include <optional>
#include <vector>

#include "base/range.h"
#include "optim/moving_average.h"
#include "optim/optimizer.h"

namespace shoal {

/// Assigns an optimizer to each range of a flat array of weights, as PyTorch's parameter groups do, and holds what
/// applies to all ranges: clipping, averaging and decay. The array is the dense parameters, or one table row.
struct OptimizerStack {
  /// One range of the weights, and the optimizer that updates it.
  struct Part {
    std::size_t begin;  ///< A part ends where the next begins.
    Optimizer optimizer;
    bool is_running_statistic = false;  ///< Neither schedules nor clipping apply to a running statistic.
  };

  // NOLINTNEXTLINE(google-explicit-constructor): one optimizer is the usual stack
  OptimizerStack(const Optimizer& all) : parts{{0, all}} {}
  explicit OptimizerStack(std::vector<Part> rising) : parts(std::move(rising)) {}

  /// Returns the positions of a part that are `within`.
  Range range_of(std::size_t part, Range within) const;
  /// Returns the most state values that a part keeps for each weight.
  std::size_t state_count() const;
  kernels::UpdateParams step(std::size_t part, const UpdateContext& context) const;
  /// Returns the factor that clips gradients with that sum of squares.
  float clip_factor(double squares) const;

  std::vector<Part> parts;
  ClipOptions clip;
  std::optional<MovingAverage> average;
  float rare_decay = 0;  ///< A table row loses this share of its weights for each step that did not update it.
};

}  // namespace shoal
