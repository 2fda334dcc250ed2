#pragma once

#include "data/source.h"
#include "model/frozen_model.h"

namespace shoal {

/// Any trained model, as prediction and evaluation see it: its columns, its preprocessing and a way to score rows. It
/// borrows from the model.
struct Predictor {
  /// Writes the scores of preprocessed rows, as [rows, outputs]. It serves one thread.
  using Scorer = std::function<void(const Rows& rows, float* scores)>;

  /// Takes the device and the precision from `options`. With the device "cuda", this copies the model to a GPU.
  static Predictor of(const FrozenModel& model, const PredictOptions& options, const Context& context);

  const Schema& schema;
  const Preprocessor& preprocessor;
  const Heads& heads;
  std::function<Scorer()> make_scorer;
  const FrozenModel* builtin = nullptr;  ///< If this is set, columns of nothing but unseen ids are reported.
};

/// A block of rows with the model's scores for each.
struct ScoredBlock {
  const Rows& rows;               ///< The rows, before preprocessing if the plan wants raw rows.
  std::span<const float> scores;  ///< [rows, outputs]. Without labels, a bad row that is skipped has NaN.
};

/// What `score_source` reads besides the features, and on how many threads.
struct ScoringPlan {
  bool with_label = false;
  std::size_t threads = 1;
  std::string group{};
  std::vector<std::string> texts{};
  bool wants_raw_rows = false;
  bool with_weight = false;
  std::size_t part = 0;  ///< This and the next are as in a `ReadPlan`.
  std::size_t parts = 1;
};

/// Parses and scores `source` in one parallel pass, in bounded memory. `use` gets the blocks in order. Returns the
/// number of rows.
std::uint64_t score_source(const Predictor& model, const Source& source, const ScoringPlan& plan,
                           const Context& context, const std::function<void(const ScoredBlock&)>& use);

/// Returns the predictions as [rows, outputs]. The cells of the plan's `texts` are added to `texts`, row by row.
std::vector<float> predict_source(const Predictor& model, const Source& source, const ScoringPlan& plan,
                                  const Context& context, std::vector<std::string>* texts = nullptr);

/// Throws unless a table of predictions can have these columns too.
void check_kept_columns(const std::vector<std::string>& keep, const Heads& heads);

}  // namespace shoal
