#pragma once

#include <string>
#include <vector>

#include "prepare/scaler.h"
#include "prepare/step.h"

namespace shoal {

/// Fitted steps that Python runs on tables, or the place of a user's function among them.
struct Stage {
  /// The same steps for only the columns that they use.
  static Stage of(const Schema& schema, const std::vector<Step>& steps);
  /// Reads `source`, and fits the steps of `options` on all of it.
  static Stage fit(const Source& source, const ColumnOptions& options, const Passes& passes);

  void write(Writer& message) const;
  static Stage read(Reader& message);

  std::string mapper;  ///< The function's name, for messages. Empty if it has steps instead.
  Schema schema;
  std::vector<Step> steps;
};

/// All that was fitted on the training rows, and turns encoded rows into a model's inputs.
struct Preprocessor {
  /// Fits the steps of `schema`, unless they are `given`, and then the scaler, unless that is.
  static Preprocessor fit(const Schema& schema, const Fitting& fitting, const std::vector<Step>* given,
                          const std::optional<Scaler>& scaler);

  void apply(Rows& rows) const;

  void write(Writer& message) const;
  static Preprocessor read(const Schema& schema, Reader& message);

  std::vector<Stage> stages;  ///< These come before the rows are encoded, so only Python can use a model that has any.
  std::vector<Step> steps;
  Scaler scaler;
};

}  // namespace shoal
