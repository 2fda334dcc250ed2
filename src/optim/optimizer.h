#pragma once

#include <cstdint>
#include <functional>

#include "base/range.h"
#include "kernels/update.h"
#include "shoal/options.h"

namespace shoal {

/// An update rule with its settings checked and filled in. It holds no state: that lies beside the weights.
class Optimizer {
 public:
  enum class Part { kDense, kSparse };

  Optimizer(const OptimizerOptions& options, Part part);

  /// The settings, with none left unset.
  const OptimizerOptions& options() const { return options_; }
  /// State values for each weight.
  std::size_t state_count() const { return kernels::state_count(rule_); }
  float initial_state() const;
  /// The numbers for the update that follows `steps_taken` others. As in PyTorch's SparseAdam, Adam's bias
  /// correction counts the steps of the run, not those that touched a row.
  ///
  /// An update may come from only a `share` of the step's rows, with the others' applied apart. Together they then move
  /// a weight about as far as one update from all rows.
  kernels::Step step(std::uint64_t steps_taken, double rate_factor = 1, double share = 1) const;

 private:
  OptimizerOptions options_;
  kernels::Rule rule_;
};

/// Updates `range` of `size` dense weights, after which `values` holds each state vector. `sum(first, sums)` writes the
/// gradients from position `first` on, a few at a time, so that they stay in the cache.
void update_layers(const kernels::Step& step, float* values, std::size_t size, Range range,
                   const std::function<void(std::size_t, std::span<float>)>& sum);

/// Throws `DivergedError` if a weight is not finite.
void throw_unless_finite(std::span<const float> weights);

}  // namespace shoal
