#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "shoal/options.h"

namespace shoal {

/// Exact figures over all rows. Those that do not apply to the task are unset.
struct Metrics {
  std::uint64_t rows = 0;
  std::optional<double> auc;   ///< Unset where the rows are of one class.
  double logloss = 0;          ///< NaN where a model does not give probabilities.
  std::optional<double> loss;  ///< The mean squared error of a regression, or a user's own loss.
  std::optional<double> grouped_auc;
  std::optional<double> calibration;         ///< The mean prediction over the mean label.
  std::optional<double> normalized_entropy;  ///< The log loss over that of predicting the mean label.
  std::optional<double> accuracy;
  std::optional<double> rmse;
};

/// How much worse a model gets when a column's values are shuffled among the rows.
struct Importance {
  std::string column;
  std::optional<double> auc_drop;
  double loss_rise = 0;
};

struct Analysis {
  Metrics metrics;
  std::vector<std::pair<std::string, Metrics>> by;  ///< For each value of that column, the most frequent first.
  std::vector<Importance> importance;               ///< The greatest first.
};

struct Validation {
  int epoch = 0;           ///< From 1.
  std::uint64_t step = 0;  ///< Steps taken since the start of the run.
  Metrics metrics;
};

struct EpochRecord {
  int epoch = 0;
  std::uint64_t step = 0;
  std::uint64_t rows = 0;  ///< Trained on in this epoch.
  double train_loss = 0;   ///< The mean over those rows.
  std::optional<Metrics> valid;
};

enum class StopReason { kFinished, kEarlyStopping, kCallback };

/// What passed through sockets in a mean step, for all workers together. Shared memory is not counted.
struct Traffic {
  double dense_bytes = 0;
  double sparse_bytes = 0;
  double ids = 0;  ///< Whose gradients were sent.
};

/// How many steps' updates were missing from the weights behind the gradients that were applied.
struct Staleness {
  std::uint64_t limit = 0;
  std::uint64_t max = 0;
  double mean = 0;
  std::uint64_t repeated_batches = 0;  ///< Computed again, because they would have passed the limit.
};

/// A change in the number of workers.
struct Resize {
  std::uint64_t step = 0;  ///< Steps taken before it.
  int workers = 0;
};

/// What happened in a run.
struct TrainReport {
  std::uint64_t train_rows = 0;
  std::uint64_t valid_rows = 0;
  std::uint64_t steps = 0;
  int workers = 0;
  int threads = 0;  ///< For each worker.
  int restarts = 0;
  double seconds = 0;
  double seconds_to_first_step = 0;  ///< From the call to the end of the first step.
  double rows_per_second = 0;        ///< From the first step to the last, less validation.
  StopReason stop_reason = StopReason::kFinished;
  std::vector<EpochRecord> history;
  std::vector<Validation> validations;
  std::optional<Validation> best;  ///< Of the model that was kept. Unset without validation rows.
  int hosts = 1;
  int servers = 0;
  Strategy dense_strategy = Strategy::kAllReduce;
  Strategy sparse_strategy = Strategy::kAllReduce;
  Traffic traffic;
  std::optional<Staleness> staleness;  ///< Set if a part is asynchronous.

  std::optional<std::uint64_t> resumed_at;  ///< The step of the checkpoint that the run went on from.
  std::vector<Resize> resizes;

  std::uint64_t skipped_rows = 0;  ///< Bad ones, in the training and validation data.
  std::uint64_t evictions = 0;     ///< Table rows that made room for others.
  std::optional<Metrics> progressive;
};

enum class Role { kLabel, kDense, kSparse, kIgnored, kMulti, kTime, kWeight };

/// A column and its statistics. Those that do not apply to its role are unset.
struct ColumnReport {
  std::string name;
  Role role = Role::kIgnored;
  std::optional<std::uint64_t> missing;
  std::optional<std::uint64_t> distinct;
  std::optional<double> min;
  std::optional<double> max;
  std::optional<double> mean;
};

struct DataReport {
  std::uint64_t rows = 0;
  std::vector<ColumnReport> columns;
  std::uint64_t skipped_rows = 0;
  /// For each column of the files, its name and then its first cells.
  std::vector<std::vector<std::string>> head;
};

}  // namespace shoal
