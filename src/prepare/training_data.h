#pragma once

#include <optional>

#include "data/source.h"
#include "prepare/digest.h"
#include "prepare/moments.h"
#include "prepare/preprocessor.h"
#include "shoal/options.h"

namespace shoal {

/// The rows of a run, encoded and ready for the model. All that was fitted saw the training rows alone.
struct TrainingData {
  Schema schema;
  Preprocessor preprocessor;
  RowStore train;  ///< This host's: those that `share` holds.
  RowShard share;
  std::uint64_t train_rows = 0;  ///< On all hosts.
  RowStore valid;                ///< This host's stretch.
  std::uint64_t valid_rows = 0;
  std::uint64_t skipped_rows = 0;
  std::shared_ptr<const Dictionary> ids;  ///< On the first host, if they are to be kept.
  Digest digest;                          ///< Of both sets as they were read, if it was asked for.
  double positive_rate = 0;  ///< Of the training rows before any were left out, kept strictly between 0 and 1.
  Moments labels;            ///< Of the training rows.
  Schema as_read;            ///< Before any column was left out.
  double read_seconds = 0;   ///< That this host took to encode its stretch of the training source.
  int revision = kRevision;  ///< That of the run which prepared it.
};

struct TrainingSources {
  const Source& train;
  const Source* valid = nullptr;
  Schema schema;
  std::optional<Scaler> scaler;  ///< This and the next are as for `Preprocessor::fit`.
  std::optional<std::vector<PreprocessStep>> steps;
  std::vector<PreprocessStage> stages;  ///< That the sources have been through.
  bool wants_digest = false;
  bool needs_label = true;
  int revision = kRevision;  ///< That of the run. The schema has its own, which in a warm start is the model's.
  /// Whether the model that the run starts from has a row for a key. Such an id is not rare. It may be unset.
  std::function<bool(std::uint64_t key)> is_known{};
};

/// Checks the options that `prepare` uses.
void check_data_options(const TrainOptions& options, bool has_valid_source);

/// What training adds to a model's logit, so that the model itself gives the rate before negatives were left out.
double logit_offset(const TrainOptions& options);

/// Reads this host's share of the sources, and says what it found. `grain` is that of the `RowShard`.
TrainingData prepare(const TrainingSources& sources, const TrainOptions& options, const PassContext& passes,
                     std::uint64_t grain = 1);

}  // namespace shoal
