#pragma once

#include <array>
#include <functional>
#include <vector>

#include "model/heads.h"
#include "train/outputs.h"
#include "train/spill_vector.h"
#include "train/task_metrics.h"

namespace shoal {

/// Fits the Platt scaling of each binary label to the scores of one validation, and then gives those scores again as
/// the calibrated model has them. So the rows need no second forward pass. docs/using-models.md has the rule.
class Calibrator {
 public:
  /// Scored rows beyond `most_bytes` wait in a temporary file.
  Calibrator(const Heads& heads, std::size_t most_bytes);

  void add(const Scored& scored);
  /// Passes all rows to `use` as they were added, but calibrated. Returns the heads with their scalings.
  Heads finish(const std::function<void(const Scored&)>& use) const;

 private:
  /// What the fit needs to know of one label's rows.
  struct Evidence {
    Histogram histogram;
    std::array<double, 2> squared_weights{};  ///< These are the sums over the negative and over the positive rows.
  };

  /// Says where the rows of one call of `add` lie in `rows_`, and which host scored them.
  struct Round {
    Range bytes;
    std::size_t host = 0;
  };

  Heads heads_;
  std::vector<Evidence> evidence_;
  TaskRows task_rows_;
  SpillVector<char> rows_;
  std::vector<Round> rounds_;
};

}  // namespace shoal
