#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "kernels/matrix.h"
#include "prepare/knots.h"
#include "prepare/scaler.h"
#include "prepare/step.h"

namespace shoal {

struct Joins;
struct TargetStatistics;

/// Writes more dense values for `rows`, which have been through the steps but are not scaled. `out` has a line for
/// each.
using DenseWriter = std::function<void(const Rows& rows, kernels::Matrix out)>;

/// One stage of the preprocessing that Python runs on tables before they are encoded. A stage is either fitted steps,
/// or a placeholder for a user's function.
struct PreprocessStage {
  /// Returns a stage with `steps`, for only the columns that they use.
  static PreprocessStage of(const Schema& schema, const std::vector<PreprocessStep>& steps);
  /// Reads `source`, and fits the steps of `options` on all of it.
  static PreprocessStage fit(const Source& source, const ColumnOptions& options, const PassContext& passes);

  void write(Writer& message) const;
  static PreprocessStage read(Reader& message);

  std::string mapper;  ///< This is the name of the user's function, for messages. It is empty if the stage has steps.
  Schema schema;
  std::vector<PreprocessStep> steps;
};

/// Turns encoded rows into a model's inputs, with what was fitted on the training rows. A row's dense values become the
/// schema's dense columns, scaled, then any target statistics, and then any positions among knots.
struct Preprocessor {
  /// Fits the steps of `schema` and then the scaler. The first steps may be `given`, and so may the scaler, of which
  /// only the columns whose mean is NaN are then fitted.
  static Preprocessor fit(const Schema& schema, const FitData& fitting, const std::vector<PreprocessStep>* given,
                          const std::optional<Scaler>& scaler);

  /// Returns the dense columns that a step scales, so that the scaler leaves them alone.
  std::vector<std::size_t> scaled_by_steps() const;
  /// Returns, for each dense column, whether the scaler turns all its values into 0, because it did not vary.
  std::vector<bool> are_always_zero() const;
  /// Returns the steps and scaler to give `fit` for the schema `later`, which has gained or lost columns since this
  /// preprocessor's schema, `earlier`. The first steps of `later` must be those of `earlier` that are left. A column
  /// that was always 0 is fitted anew.
  Preprocessor for_columns(const Schema& earlier, const Schema& later) const;

  std::size_t statistics_width() const;
  /// Returns how many dense values `apply` adds to a row.
  std::size_t added_width() const { return statistics_width() + knots.columns.size(); }
  /// Returns how many dense values a row has after `apply`.
  std::size_t dense_width() const { return scaler.means.size() + added_width(); }

  /// Does the first part of `apply`, after which the keys are final. The scaler, the knots and the statistics are
  /// fitted on its results.
  void apply_steps(Rows& rows) const;
  /// Training passes its own `write_statistics`, so that a row does not see its own label.
  void apply(Rows& rows, const DenseWriter& write_statistics = {}) const;

  void write(Writer& message) const;
  static Preprocessor read(const Schema& schema, Reader& message);

  std::vector<PreprocessStage>
      stages;  ///< These come before the rows are encoded, so only Python can use a model that has any.
  std::vector<PreprocessStep> steps;
  Scaler scaler;
  /// The joined tables and the histories, if there are any. A `Joiner` applies them while rows are read.
  std::shared_ptr<const Joins> joins{};
  /// Before any step, all times get one key in these fields.
  std::vector<Field> unused_time_parts{};
  Knots knots{};
  std::shared_ptr<const TargetStatistics> statistics{};  ///< This is null without `--statistics`.
};

}  // namespace shoal
