#pragma once

#include <array>
#include <functional>
#include <vector>

#include "metrics/spill_vector.h"
#include "metrics/task_metrics.h"
#include "model/heads.h"
#include "train/outputs.h"

namespace shoal {

/// Fits the Platt scaling of each binary label to the scores of one validation, and then gives those scores again as
/// the calibrated model has them. So the rows need no second forward pass. docs/guides/using-models.md has the rule.
class Calibrator {
 public:
  /// Scored rows beyond `most_bytes` wait in a temporary file.
  Calibrator(const Heads& heads, std::size_t most_bytes);

  void add(const Scored& scored);
  /// Fits the scalings to the rows of all `hosts`, which must call it together, and returns the heads with them. It
  /// passes this host's rows to `use` as they were added, but calibrated.
  Heads finish(const std::function<void(const Scored&)>& use, const Hosts& hosts = Hosts()) const;

 private:
  /// What the fit needs to know of one label's rows.
  struct Evidence {
    Histogram histogram;
    std::array<double, 2> squared_weights{};  ///< These are the sums over the negative and over the positive rows.
  };

  Heads heads_;
  std::vector<Evidence> evidence_;
  TaskRows task_rows_;
  SpillVector<char> rows_;
  std::vector<Range> rounds_;  ///< These say where the rows of each call of `add` lie.
};

}  // namespace shoal
