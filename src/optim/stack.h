#pragma once

#include <functional>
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
  kernels::Step step(std::size_t part, const Tick& tick) const;
  /// What gradients with that sum of squares are multiplied by.
  float clip_factor(double squares) const;

  std::vector<Part> parts;
  ClipOptions clip;
};

/// Some of the layers' weights, followed by each of their stack's state vectors.
class LayerSlice {
 public:
  /// Writes the gradients from a position on, counted from the slice's start. It is asked for a few at a time, so that
  /// they stay in the cache.
  using Sum = std::function<void(std::size_t first, std::span<float> sums)>;

  /// `first` is its position among all weights.
  LayerSlice(OptimizerStack stack, std::span<float> values, std::size_t first = 0);

  const OptimizerStack& stack() const { return stack_; }
  std::span<const float> weights() const { return values_.first(held_.size()); }
  void reset_state() const;

  /// Of the gradients in `range` that are clipped.
  double squares(Range range, const Sum& sum) const;
  void update(const Tick& tick, Range range, const Sum& sum, float clip_factor = 1, bool is_shared = false) const;

 private:
  /// Calls `use(part, position, gradients)`.
  template <typename Use>
  void for_each_piece(Range range, const Sum& sum, const Use& use) const;

  OptimizerStack stack_;
  std::span<float> values_;
  Range held_;
};

}  // namespace shoal
