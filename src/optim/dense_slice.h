#pragma once

#include <functional>
#include <span>
#include <vector>

#include "base/range.h"
#include "optim/stack.h"

namespace shoal {

/// Applies the optimizers to a slice of a model's dense parameters. It borrows memory that holds the slice's weights,
/// followed by each vector of their optimizer state, and then by the offsets of their moving average if there is one.
class DenseSlice {
 public:
  /// Writes the gradients from a position on, counted from the slice's start. It is asked for a few at a time, so that
  /// they stay in the cache.
  using Sum = std::function<void(std::size_t first, std::span<float> sums)>;

  /// `first` is the slice's position among all weights.
  DenseSlice(OptimizerStack stack, std::span<float> values, std::size_t first = 0);

  /// Returns how many values a slice holds for each weight.
  static std::size_t vectors(const OptimizerStack& stack) { return 1 + stack.state_count() + (stack.average ? 1 : 0); }

  const OptimizerStack& stack() const { return stack_; }
  std::span<const float> weights() const { return values_.first(held_.size()); }
  /// Returns the moving average of the weights, or the weights themselves if there is none.
  std::vector<float> average() const;
  void reset_state() const;

  /// Returns the sum of squares of those gradients in `range` that clipping applies to.
  double squares(Range range, const Sum& sum) const;
  void update(const UpdateContext& context, Range range, const Sum& sum, float clip_factor = 1,
              bool is_shared = false) const;

 private:
  /// A piece of an update has at most so many weights.
  static constexpr std::size_t kPieceSize = 2048;

  std::span<float> offsets() const { return values_.last(held_.size()); }
  /// Calls `use(part, position, gradients)`.
  template <typename Use>
  void for_each_piece(Range range, const Sum& sum, const Use& use) const;

  OptimizerStack stack_;
  std::span<float> values_;
  Range held_;
};

}  // namespace shoal
