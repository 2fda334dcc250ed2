#pragma once

#include <memory>

#include "prepare/column_store.h"
#include "prepare/folds.h"
#include "prepare/target_statistics.h"

namespace shoal {

/// Fits the `TargetStatistics` of a run, and holds their inputs for this host's training rows. Those come from the
/// other folds alone, so that no row sees its own label.
class OutOfFoldInputs {
 public:
  /// Counts the rows, to which `apply_steps` is applied first, and says what it did. `statistics` must not be empty.
  /// `earlier` is null, or has those of a warm start's model. All hosts call this together.
  OutOfFoldInputs(std::vector<TargetStatistic> statistics, const Schema& schema, const TrainOptions& options,
                  const FitData& fitting, const RowTransform& apply_steps, const TargetStatistics* earlier);

  std::shared_ptr<const TargetStatistics> statistics() const { return fitted_; }

  /// Writes the inputs of the rows from the place `first` on, as `TargetStatistics::write_inputs` does for other rows.
  void write_inputs(std::size_t first, kernels::Matrix out) const;
  /// Frees the inputs of the rows before the place `row`.
  void discard_before(std::size_t row) { cells_.discard_before(row); }

 private:
  std::vector<double> store_rows(const Schema& schema, const Folds& folds, double kept_negatives,
                                 const FitData& fitting, const RowTransform& apply_steps);
  void count(const Folds& folds, const PassContext& passes, const TargetStatistics* earlier);

  std::shared_ptr<TargetStatistics> fitted_;
  ColumnStore cells_;  ///< Each statistic has a column, and the rows' terms have the last.
};

}  // namespace shoal
