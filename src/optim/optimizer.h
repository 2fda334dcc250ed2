#pragma once

#include <cstdint>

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
  kernels::Step step(std::uint64_t steps_taken) const;

 private:
  OptimizerOptions options_;
  kernels::Rule rule_;
};

}  // namespace shoal
