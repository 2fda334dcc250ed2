#pragma once

#include <optional>

#include "data/scaler.h"
#include "data/source.h"
#include "shoal/options.h"

namespace shoal {

/// The rows of a run, encoded and ready for the model. All that was fitted saw the training rows alone.
struct TrainingData {
  Schema schema;
  Scaler scaler;
  Rows train;
  Rows valid;
  double positive_rate = 0;  ///< Of the training rows, kept strictly between 0 and 1.
};

struct TrainingSources {
  const Source& train;
  const Source* valid = nullptr;
  Schema schema;
  std::optional<Scaler> scaler;  ///< Unset: one is fitted.
};

/// Checks the options that `prepare` uses.
void check_data_options(const TrainOptions& options, bool has_valid_source);

/// Reads the sources, and says what it found.
TrainingData prepare(const TrainingSources& sources, const TrainOptions& options, std::size_t threads,
                     const Context& context);

}  // namespace shoal
