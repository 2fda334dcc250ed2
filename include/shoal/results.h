#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "shoal/options.h"

namespace shoal {

/// A model's exact metrics over all rows of a data set. Those that do not apply to the task are unset.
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
  // These need the options `group` and `top`. Each is a mean over the groups that have a label above 0.
  std::optional<double> ndcg;      ///< The normalized discounted cumulative gain of a group's first `top` rows.
  std::optional<double> mrr;       ///< One over the rank of a group's first positive row.
  std::optional<double> hit_rate;  ///< Whether a positive row is among a group's first `top`.
  /// A model of several labels has the metrics of each here, over the rows that have that label. Of the members above,
  /// it sets only `rows`, and `loss` to the weighted sum of the labels' losses.
  std::vector<Metrics> tasks{};
  std::string label{};  ///< In an entry of `tasks`, this is the label's name.
  // A retrieval model has these, and `ndcg` and `hit_rate`. Each is over the top K of the whole catalogue.
  std::optional<double> recall{};    ///< The mean share of a user's items that are among that user's top K.
  std::optional<double> coverage{};  ///< The share of the catalogue that is among any user's top K.
  // These are the figures of recommending the items that were the most frequent in training.
  std::optional<double> popularity_recall{};
  std::optional<double> popularity_ndcg{};
  std::optional<double> popularity_hit_rate{};
};

/// How much worse a model gets when a column's values are shuffled among the rows.
struct Importance {
  std::string column;
  std::optional<double> auc_drop;
  double loss_rise = 0;
};

/// A metric, or the difference between two models in one, with its 95% confidence interval.
struct Estimate {
  std::string label;   ///< It is empty unless the metric is that of one of several labels.
  std::string metric;  ///< The name of a member of `Metrics`, such as "auc".
  double value = 0;
  double low = 0;  ///< This and `high` are NaN if there are too few rows to tell.
  double high = 0;
};

/// Says how a model does against another on the same rows.
enum class Verdict { kTooFewRows, kWithinNoise, kBetter, kWorse };

/// How a model differs from another in one metric. The `value` is the model's metric minus the other's.
struct Difference : Estimate {
  double other = 0;  ///< The other model's metric.
  Verdict verdict = Verdict::kTooFewRows;
};

/// The result of `Model::analyze`: the metrics over all rows, those for each value of a column, and the columns'
/// importance.
struct Analysis {
  Metrics metrics;
  /// The metrics for each value of the column `PredictOptions::by`, the most frequent value first.
  std::vector<std::pair<std::string, Metrics>> by;
  std::vector<Importance> importance;     ///< The importance of each column, the greatest first.
  std::vector<Estimate> intervals{};      ///< The main metrics, if `PredictOptions::intervals` asks for them.
  std::vector<Difference> differences{};  ///< `Model::compare` gives one for each main metric.
};

/// One user's top items, the best first.
struct Recommendation {
  std::string user;
  std::vector<std::string> items;
  std::vector<float> scores;
};

/// The metrics on the validation rows at one step of a run.
struct Validation {
  int epoch = 0;           ///< The epoch, counted from 1.
  std::uint64_t step = 0;  ///< Steps taken since the start of the run.
  Metrics metrics;
};

/// The training loss of one epoch, and the latest validation at its end.
struct EpochRecord {
  int epoch = 0;
  std::uint64_t step = 0;
  std::uint64_t rows = 0;  ///< The rows trained on in this epoch.
  double train_loss = 0;   ///< The mean loss over those rows.
  std::optional<Metrics> valid;
};

/// What a run that follows a stream has made available to servers: a whole model, or an update with the rows that
/// changed.
struct Publication {
  std::uint64_t step = 0;
  std::uint64_t rows = 0;        ///< The rows trained on since the start of the run.
  std::uint64_t table_rows = 0;  ///< The table rows that were written.
  std::uint64_t bytes = 0;
  bool is_whole = false;
  Metrics window;  ///< These are of the latest rows, each scored before it was trained on.
};

/// Why a run ended: it took all its steps, validation stopped improving, or a callback asked.
enum class StopReason { kFinished, kEarlyStopping, kCallback };

/// The bytes that passed through sockets in a mean step, for all workers together. Shared memory is not counted.
struct Traffic {
  double dense_bytes = 0;
  double sparse_bytes = 0;
  double ids = 0;  ///< The ids whose gradients were sent.
};

/// How stale the gradients of asynchronous training were: how many steps' updates their weights had missed.
struct Staleness {
  std::uint64_t limit = 0;
  std::uint64_t max = 0;
  double mean = 0;
  /// Batches that were computed again, because they would have passed the limit.
  std::uint64_t repeated_batches = 0;
};

/// A change in the number of workers during a run.
struct Resize {
  std::uint64_t step = 0;  ///< The steps taken before the change.
  int workers = 0;
};

/// One short training run by which the model "auto" compared a candidate with the others.
struct AutoTrial {
  std::string flags;
  std::optional<double> loss;  ///< The validation loss of the trial's best model. It is unset if the trial failed.
};

/// The options that the model "auto" chose, and the trials behind them.
struct AutoChoice {
  std::string flags;  ///< In place of `--model auto`, these flags of `shoal train` repeat the run.
  std::vector<AutoTrial> trials{};
  std::uint64_t trial_rows = 0;  ///< Each trial trained on so many rows.
};

/// The summary of a training run: its data, its workers, its speed and its history.
struct TrainReport {
  std::uint64_t train_rows = 0;
  std::uint64_t valid_rows = 0;
  std::uint64_t steps = 0;
  int workers = 0;
  int threads = 0;  ///< The threads of each worker.
  int restarts = 0;
  double seconds = 0;
  double seconds_to_first_step = 0;  ///< The time from the call to the end of the first step.
  double rows_per_second = 0;        ///< The speed from the first step to the last, without validation.
  StopReason stop_reason = StopReason::kFinished;
  std::vector<EpochRecord> history;
  std::vector<Validation> validations;
  /// The validation of the model that was kept. It is unset without validation rows.
  std::optional<Validation> best;
  int hosts = 1;
  int servers = 0;
  Strategy dense_strategy = Strategy::kAllReduce;
  Strategy sparse_strategy = Strategy::kAllReduce;
  Traffic traffic;
  std::optional<Staleness> staleness;  ///< It is set if a part of the model is asynchronous.

  std::optional<std::uint64_t> resumed_at;  ///< The step of the checkpoint that the run went on from.
  std::vector<Resize> resizes;

  std::uint64_t skipped_rows = 0;  ///< The bad rows that were skipped, in the training and validation data.
  std::uint64_t evictions = 0;     ///< Table rows that made room for others.
  std::optional<Metrics> progressive;
  std::optional<AutoChoice> auto_choice;  ///< It is set if the model "auto" chose options.
};

/// What a column of the data is used for.
enum class Role { kLabel, kDense, kSparse, kIgnored, kMulti, kTime, kWeight };

/// The role and the statistics of one column of the data. Those that do not apply to its role are unset.
struct ColumnReport {
  std::string name;
  Role role = Role::kIgnored;
  std::optional<std::uint64_t> missing;
  std::optional<std::uint64_t> distinct;
  std::optional<double> min;
  std::optional<double> max;
  std::optional<double> mean;
};

/// The result of `inspect`: the number of rows, each column's statistics, and the first cells.
struct DataReport {
  std::uint64_t rows = 0;
  std::vector<ColumnReport> columns;
  std::uint64_t skipped_rows = 0;
  /// For each column of the files, its name and then its first cells.
  std::vector<std::vector<std::string>> head;
};

}  // namespace shoal
