#pragma once

#include <cstddef>
#include <vector>

#include "metrics/spill_vector.h"
#include "predict/scoring.h"
#include "shoal/options.h"

namespace shoal {

/// The scores of the model that another is compared with, for all rows of a source, in bounded memory. Two models
/// encode rows in their own ways, so each reads the source for itself.
class Baseline {
 public:
  /// Scores `source`. It takes `memory_limit` from the options.
  Baseline(const Predictor& model, const Source& source, const PredictOptions& options, std::size_t threads,
           const Context& context);

  /// Returns the baseline's heads, whose losses count in their sum as those of `compared` do. Throws unless both models
  /// have the same labels.
  Heads heads_like(const Heads& compared) const;
  /// Returns the scores for `rows`, of which the first has that number. Throws unless those were the rows it scored.
  std::vector<float> scores_for(const Rows& rows, std::size_t first) const;
  /// Throws unless it scored so many rows.
  void require_rows(std::size_t rows) const;

 private:
  Heads heads_;
  SpillVector<float> scores_;
  SpillVector<float> labels_;
};

}  // namespace shoal
