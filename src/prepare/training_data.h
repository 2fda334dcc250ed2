#pragma once

#include <optional>

#include "data/joined_source.h"
#include "data/source.h"
#include "prepare/digest.h"
#include "prepare/label_statistics.h"
#include "prepare/preprocessor.h"
#include "prepare/queries.h"
#include "prepare/row_groups.h"
#include "shoal/options.h"

namespace shoal {

/// The training and validation rows of a run, encoded and preprocessed for the model. All that was fitted saw the
/// training rows alone.
struct TrainingData {
  Schema schema;
  Preprocessor preprocessor;
  RowStore train;  ///< These are this host's rows, which `share` describes.
  RowShard share;
  std::uint64_t train_rows = 0;  ///< This counts the rows of all hosts.
  RowStore valid;                ///< These are this host's consecutive part of the validation rows.
  std::uint64_t valid_rows = 0;
  std::uint64_t skipped_rows = 0;
  std::shared_ptr<const Dictionary> ids;  ///< The first host has the ids, if they are to be kept.
  Digest digest;                          ///< If it was asked for, this covers both sets as they were read.
  std::vector<LabelStatistics> labels;    ///< Each label has the statistics of its training rows here.
  Schema as_read;                         ///< This is the schema before any column was left out.
  double read_seconds = 0;                ///< This host took so long to encode its part of the training source.
  int revision = kRevision;               ///< This is the revision of the run that prepared the rows.
  /// Under the listwise loss, `train` is sorted into these groups, and `share` describes them instead of rows.
  std::optional<RowGroups> groups{};
  /// For retrieval, this is set, and `valid` has one row for each query.
  std::shared_ptr<const RetrievalData> retrieval{};
};

/// The rows of a run once they are read, joined and split. Nothing is fitted yet, so they suit any model.
struct SplitData {
  TrainingData data;  ///< This has the schema and the validation rows, but neither `train` nor what is fitted.
  HostRows train;
  std::shared_ptr<const Joins> joins{};
  bool is_held_out = false;  ///< The validation rows come from the training source.
};

/// The sources of a run's rows, their schema, and any preprocessing that is fitted already.
struct TrainingSources {
  /// Takes over the joins, statistics and knots that were `fitted` for a model whose schema is `earlier`.
  void continue_from(const Schema& earlier, const Preprocessor& fitted, bool keeps_knots = true);

  const Source& train;
  const Source* valid = nullptr;
  Schema schema;
  std::optional<Scaler> scaler;  ///< The scaler and the steps are as for `Preprocessor::fit`.
  std::optional<std::vector<PreprocessStep>> steps;
  std::vector<PreprocessStage> stages;  ///< The sources have been through these stages.
  bool wants_digest = false;
  bool needs_label = true;
  /// This is the run's revision. The schema has its own, which in a warm start is the model's.
  int revision = kRevision;
  /// If this is set, it tells whether the model that the run starts from has a row for a key. Such an id is not rare.
  std::function<bool(std::uint64_t key)> is_known{};
  std::vector<JoinSource> tables{};
  std::shared_ptr<const Joins> earlier_joins{};  ///< The tables and histories of the model that the run starts from.
  /// The rows keep the groups or times of their split even without statistics, because `auto` may choose some.
  bool keeps_tags = false;
  /// A run that goes on from a model or a checkpoint has these knots, as `Knots::fit` takes them.
  std::optional<Knots::Values> knots{};
  /// These are the statistics of the model that the run starts from, to which it adds its rows.
  std::shared_ptr<const TargetStatistics> earlier_statistics{};
  std::shared_ptr<const ItemCatalog> earlier_catalog{};  ///< These are the items of that model, if it has any.
};

/// Checks the options that `read_and_split` and `preprocess` use.
void check_data_options(const TrainOptions& options, bool has_valid_source);

/// Returns what training adds to a model's logit, so that the model itself predicts the positive rate from before
/// negatives were left out.
double logit_offset(const TrainOptions& options);

/// Reads this host's share of the sources, and holds out the validation rows.
SplitData read_and_split(const TrainingSources& sources, const TrainOptions& options, const PassContext& passes);

/// Deals the training rows to the hosts, fits the preprocessing on them, applies it to both sets, and says what it
/// found. It reads no source. `grain` is that of the `RowShard`.
TrainingData preprocess(SplitData split, const TrainingSources& sources, const TrainOptions& options,
                        const PassContext& passes, std::uint64_t grain = 1);

}  // namespace shoal
