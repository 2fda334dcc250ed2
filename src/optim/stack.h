#pragma once

#include <vector>

#include "base/range.h"
#include "optim/optimizer.h"

namespace shoal {

void check(const ClipOptions& options);

/// An optimizer for each stretch of the layers' weights, or of a table row's.
struct OptimizerStack {
  struct Part {
    std::size_t begin;  ///< It ends where the next begins.
    Optimizer optimizer;
    bool is_statistic = false;  ///< Then neither schedules nor clipping apply.
  };

  // NOLINTNEXTLINE(google-explicit-constructor): one optimizer is the usual stack
  OptimizerStack(const Optimizer& all) : parts{{0, all}} {}
  explicit OptimizerStack(std::vector<Part> rising) : parts(std::move(rising)) {}

  /// The positions of a part that are `within`.
  Range range_of(std::size_t part, Range within) const;
  /// The most state values that a part keeps for each weight.
  std::size_t state_count() const;
  kernels::UpdateParams step(std::size_t part, const UpdateContext& context) const;
  /// What gradients with that sum of squares are multiplied by.
  float clip_factor(double squares) const;

  std::vector<Part> parts;
  ClipOptions clip;
};

}  // namespace shoal
