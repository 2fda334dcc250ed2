#pragma once

// This header and those that it includes are Shoal's public C++ API.

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "shoal/callback.h"
#include "shoal/context.h"
#include "shoal/error.h"
#include "shoal/export.h"
#include "shoal/message.h"
#include "shoal/options.h"
#include "shoal/results.h"

namespace shoal {

struct FrozenModel;
class RowPredictor;

/// The text of one value of a row, with the name of its column. It borrows both.
struct Cell {
  std::string_view column;
  std::string_view text;
};

/// A trained model with its columns and preprocessing. Copies are cheap, and any number of threads may use
/// one at once. Wherever `data` is asked for, it holds files, folders or globs.
class SHOAL_API Model {
 public:
  /// Opens a run folder or a model folder. A table of over 256 MiB is mapped from disk without being read, and scoring
  /// throws if it meets a damaged row, or if the files are written over.
  static Model load(const std::string& folder);
  /// Writes a model folder, all or nothing. `overwrite` lets it replace another model, and nothing else.
  void save(const std::string& folder, bool overwrite = false) const;

  /// Returns the names of the numbers that the model predicts for a row: "prediction" for one label, "prediction_A" for
  /// label A of several, and "probability_CLASS" or "probability_A_CLASS" for each class of a multi-class label.
  std::vector<std::string> outputs() const;

  /// Returns, for each row in input order, a number for each of `outputs`: a probability or the value of a regression.
  std::vector<float> predict(const std::vector<std::string>& data, const PredictOptions& options = {},
                             const Context& context = {}) const;
  /// Writes the predictions in bounded memory, as a CSV file with a column for each of `outputs`, and one for the
  /// likeliest class of a multi-class label; "-" is standard output. The file appears only when it is whole. Returns
  /// the number of rows.
  std::uint64_t predict_to_csv(const std::vector<std::string>& data, const std::string& out,
                               const PredictOptions& options = {}, const Context& context = {}) const;
  /// Returns the model's metrics on labelled data.
  Metrics evaluate(const std::vector<std::string>& data, const PredictOptions& options = {},
                   const Context& context = {}) const;

  /// Evaluates the model, and adds what `options.by`, `options.importance` and `options.intervals` ask for.
  Analysis analyze(const std::vector<std::string>& data, const PredictOptions& options,
                   const Context& context = {}) const;

  /// Does what `analyze` does with intervals, and adds the differences from `other` on the same rows. The models must
  /// have the same labels. The data is read once for each, so it cannot be a pipe.
  Analysis compare(const Model& other, const std::vector<std::string>& data, const PredictOptions& options = {},
                   const Context& context = {}) const;

  /// Returns whether the model has two towers and a catalogue. Its prediction for a row is the score of that pair.
  bool is_for_retrieval() const;
  /// Returns the `options.top` items of each distinct user in `users`. A ranking model needs `options.items`.
  std::vector<Recommendation> recommend(const std::vector<std::string>& users, const PredictOptions& options = {},
                                        const Context& context = {}) const;
  /// Writes them as `predict_to_csv` does, with the columns user, rank, item and score. Returns the number of users.
  std::uint64_t recommend_to_csv(const std::vector<std::string>& users, const std::string& out,
                                 const PredictOptions& options = {}, const Context& context = {}) const;

  /// Returns this model with the newer tables of `options.join`, and with the items of `options.history_from`.
  Model with_joins(const PredictOptions& options, const Context& context = {}) const;

  /// Returns the columns that `predict_row` takes. Cells for the model's histories may follow theirs.
  std::vector<std::string> columns() const;
  /// Scores one row on this thread, given the text of a cell for each of `columns`. The context gets warnings.
  float predict_row(const std::vector<std::string_view>& cells, const Context& context = {}) const;
  /// Does the same for a model with any number of `outputs`. `predict_row` throws if there are several.
  std::vector<float> predict_row_outputs(const std::vector<std::string_view>& cells, const Context& context = {}) const;
  /// Scores a few rows on this thread, and returns a number for each row and each of `outputs`. All rows have the
  /// `shared` cells, such as those of one user, and what depends only on those is computed once.
  std::vector<float> predict_rows(const std::vector<std::vector<Cell>>& rows, const std::vector<Cell>& shared = {},
                                  const Context& context = {}) const;

  /// Returns this model with its embedding tables in int8, in which they take about a third of the room.
  Model quantize() const;

  /// Writes a column's ids and their embeddings as CSV, and returns their number. Ids are known from training with
  /// `keep_ids`, and from `data`. For the user or the item of a retrieval model, it writes the tower's vectors: those
  /// of the rows of `data`, or else those of all that the model knows.
  std::uint64_t export_vectors(const std::string& column, const std::string& out,
                               const std::vector<std::string>& data = {}, const PredictOptions& options = {},
                               const Context& context = {}) const;

  /// Returns the number of ids that have a row of their own in the embedding table.
  std::uint64_t table_rows() const;
  /// Returns the room that those rows take, with their keys.
  std::uint64_t table_bytes() const;

  /// This constructor is not public: only Shoal's own front ends use it.
  explicit Model(std::shared_ptr<const FrozenModel> frozen);

 private:
  std::shared_ptr<const FrozenModel> frozen_;
  std::shared_ptr<const RowPredictor> rows_;
};

/// The result of `train`: the model and the report of the run.
struct TrainResult {
  Model model;  ///< The model that was best at validation, or the last if there are no validation rows.
  TrainReport report;
};

/// Reads the data, trains, and writes the run folder if one is named. Several workers are forked from this
/// process, and have ended when the call does. If the run fails or is cancelled after a validation or an epoch, the
/// best model so far is saved before the error is thrown.
///
/// Under a launcher such as torchrun, all ranks make the same call and get the same result. Rank 0 alone runs the
/// callbacks and writes the folder.
SHOAL_API TrainResult train(const TrainOptions& options, const std::vector<Callback*>& callbacks = {},
                            const Context& context = {});

/// Answers HTTP requests with the latest model in a run folder or a model folder. When the context cancels it, it
/// answers the requests that have begun, and returns.
SHOAL_API void serve(const std::string& folder, const ServeOptions& options = {}, const Context& context = {});

/// Reports what `train` would read from `data`.
SHOAL_API DataReport inspect(const std::vector<std::string>& data, const InspectOptions& options = {},
                             const Context& context = {});

/// Writes generated click rows as CSV.
SHOAL_API void synth(const SynthOptions& options, const Context& context = {});

/// Returns Shoal's version, such as "0.1.0".
SHOAL_API const char* version();

}  // namespace shoal
