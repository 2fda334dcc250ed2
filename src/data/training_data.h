#pragma once

#include <optional>

#include "data/scaler.h"
#include "data/shares.h"
#include "data/source.h"
#include "shoal/options.h"

namespace shoal {

/// The rows of a run, encoded and ready for the model. All that was fitted saw the training rows alone.
struct TrainingData {
  Schema schema;
  Scaler scaler;
  Rows train;  ///< This host's: those that `share` holds.
  RowShare share;
  std::uint64_t train_rows = 0;  ///< On all hosts.
  Rows valid;                    ///< This host's stretch.
  std::uint64_t valid_rows = 0;
  Buffer<float> valid_labels;         ///< All of them on the first host, and none on the others.
  std::vector<std::uint64_t> digest;  ///< Of both sets as they were read, if it was asked for.
  double positive_rate = 0;           ///< Of the training rows, kept strictly between 0 and 1.
};

struct TrainingSources {
  const Source& train;
  const Source* valid = nullptr;
  Schema schema;
  std::optional<Scaler> scaler;  ///< Unset: one is fitted.
  bool wants_digest = false;
};

/// Checks the options that `prepare` uses.
void check_data_options(const TrainOptions& options, bool has_valid_source);

/// Reads this host's share of the sources, and says what it found. `grain` is that of the `RowShare`.
TrainingData prepare(const TrainingSources& sources, const TrainOptions& options, std::size_t threads,
                     const Context& context, const Hosts& hosts = Hosts(), std::uint64_t grain = 1);

}  // namespace shoal
