#pragma once

#include <functional>
#include <optional>
#include <string_view>

#include "model/heads.h"
#include "shoal/results.h"

namespace shoal {

/// Decides which of two validations is the better, by the metric that `--select` names.
class Selector {
 public:
  /// Throws an `InputError` unless `key` is empty, or names a metric of a run with these heads. It may leave out
  /// "valid_".
  Selector(std::string_view key, const Heads& heads);

  /// Returns whether a metric was named, and these metrics lack it.
  bool is_undefined_in(const Metrics& metrics) const { return merit_ && !merit_(metrics); }
  /// Without a named metric, and where that is equal or undefined, the function `is_better` decides.
  bool is_better(const Metrics& candidate, const Metrics& best) const;

 private:
  /// This returns the metric, negated if less is better.
  std::function<std::optional<double>(const Metrics&)> merit_;
};

}  // namespace shoal
