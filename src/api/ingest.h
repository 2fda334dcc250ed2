#pragma once

#include <optional>

#include "shoal/context.h"
#include "train/report_json.h"

namespace shoal {

class Run;
struct TrainingData;

/// The options of a benchmark that reads batches as training would, without a model.
struct IngestOptions {
  /// How long to read. If it is unset, the benchmark takes the run's epochs, or one.
  std::optional<double> seconds;
  /// The value for `LocalRows::blocks_ahead`.
  std::optional<int> prefetch_blocks;
  bool splits = true;  ///< False gives each worker every row that its host holds.
};

void check(const IngestOptions& options);

/// Takes the run's batches as training would, with a thread for each worker and no model. All hosts call it, and get
/// what each worker read and how long it waited. `prepared_in` is the seconds that reading and preparing the data took.
Json measure_ingest(const Run& run, const TrainingData& data, const IngestOptions& options, double prepared_in);

/// Runs `measure_ingest` on the files that `train` names.
Json ingest_files(const TrainOptions& train, const IngestOptions& options, const Context& context);

/// Returns a report of `measure_ingest` as a table for people.
std::string describe_ingest(const Json& report);

}  // namespace shoal
