#pragma once

#include <functional>
#include <span>

#include "base/range.h"
#include "optim/stack.h"

namespace shoal {

/// Some of the layers' weights, followed by each of their stack's state vectors.
class DenseSlice {
 public:
  /// Writes the gradients from a position on, counted from the slice's start. It is asked for a few at a time, so that
  /// they stay in the cache.
  using Sum = std::function<void(std::size_t first, std::span<float> sums)>;

  /// `first` is its position among all weights.
  DenseSlice(OptimizerStack stack, std::span<float> values, std::size_t first = 0);

  const OptimizerStack& stack() const { return stack_; }
  std::span<const float> weights() const { return values_.first(held_.size()); }
  void reset_state() const;

  /// Of the gradients in `range` that are clipped.
  double squares(Range range, const Sum& sum) const;
  void update(const UpdateContext& context, Range range, const Sum& sum, float clip_factor = 1,
              bool is_shared = false) const;

 private:
  /// Calls `use(part, position, gradients)`.
  template <typename Use>
  void for_each_piece(Range range, const Sum& sum, const Use& use) const;

  OptimizerStack stack_;
  std::span<float> values_;
  Range held_;
};

}  // namespace shoal
