#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "kernels/update.h"
#include "shoal/options.h"

namespace shoal {

/// Tells an optimizer where one update stands in a run: the step, the schedule's factor, and its share of the batch.
struct UpdateContext {
  std::uint64_t steps_taken = 0;
  double rate_factor = 1;  ///< The schedule multiplies the learning rate by this.
  /// An update may come from only this share of the step's rows, with the others' applied apart. Together they then
  /// move a weight about as far as one update from all rows.
  double share = 1;
};

/// An update rule, such as Adam, with its settings checked and filled in. An optimizer holds no state, because that
/// lies beside the weights.
class Optimizer {
 public:
  enum class Part { kDense, kSparse, kWide };

  Optimizer(const OptimizerOptions& options, Part part);
  /// Returns an optimizer that changes nothing.
  static Optimizer frozen() { return {{.name = "sgd", .lr = 0}, Part::kDense}; }
  /// Returns this optimizer for a loss to which `l2` times the squares of the weights is added.
  Optimizer with_penalty(double l2) const;

  /// Returns the settings, with none left unset.
  const OptimizerOptions& options() const { return options_; }
  kernels::UpdateRule rule() const { return rule_; }
  bool is_frozen() const { return options_.lr == 0; }
  float initial_state() const;
  /// Returns the kernel's parameters for one update. As in PyTorch's SparseAdam, Adam's bias correction counts the
  /// steps of the run, not those that touched a row.
  kernels::UpdateParams step(const UpdateContext& context) const;

 private:
  OptimizerOptions options_;
  kernels::UpdateRule rule_;
  double penalty_ = 0;
};

const std::vector<std::string>& optimizer_names();

/// Returns the settings that the rule of `options` has, by their names in PyTorch or in FTRL's paper.
std::vector<std::pair<std::string, double>> settings_of(const OptimizerOptions& options);
/// Changes a setting by its name in `settings_of`, or throws.
void set_setting(OptimizerOptions& options, const std::string& name, double value);
/// Returns the options of the optimizer `name`, with the defaults that depend on the rule alone.
OptimizerOptions optimizer_named(const std::string& option, const std::string& name);

/// Throws `DivergedError` if a weight is not finite.
void throw_unless_finite(std::span<const float> weights);

}  // namespace shoal
