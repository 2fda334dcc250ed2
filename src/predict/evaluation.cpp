#include "predict/evaluation.h"

#include <fmt/format.h>

#include <map>
#include <optional>

#include "base/messages.h"
#include "base/parallel.h"
#include "base/permutation.h"
#include "base/report.h"
#include "data/names.h"
#include "data/padding.h"
#include "metrics/intervals.h"
#include "metrics/task_metrics.h"
#include "prepare/ranking_options.h"
#include "prepare/row_weights.h"
#include "shoal/error.h"

namespace shoal {
namespace {

/// Accumulates separate metrics for each value of one column, for `--by`.
class MetricsByValue {
 public:
  MetricsByValue(const Predictor& model, std::string column, int top)
      : heads_(model.heads), column_(std::move(column)), top_(top), missing_(model.schema.na) {}

  void add(const ScoredBlock& block) {
    constexpr std::size_t kMostValues = 1000;
    const Rows& rows = block.rows;
    const std::size_t outputs = count_outputs(heads_);
    for (std::size_t row = 0; row < rows.size(); ++row) {
      const std::string value(missing_.id_of(rows.texts[row]));
      values_.try_emplace(value, heads_, budget_, top_)
          .first->second.add(block.scores.subspan(row * outputs, outputs), Targets::of(rows, row));
      if (values_.size() <= kMostValues) continue;
      throw InputError(format_message("{--by}: column {} has over {}. For the mean AUC within so many, use {--group}.",
                                      in_quotes(column_), counted(kMostValues, "value")));
    }
  }

  std::vector<std::pair<std::string, Metrics>> finish() {
    std::vector<std::pair<std::string, Metrics>> all;
    all.reserve(values_.size());
    for (auto& [value, accumulator] : values_) all.emplace_back(value, accumulator.finish());
    std::ranges::stable_sort(all, std::greater(), [](const auto& each) { return each.second.rows; });
    return all;
  }

 private:
  const Heads& heads_;
  std::string column_;
  int top_;
  MissingValues missing_;
  std::shared_ptr<SortBudget> budget_ = std::make_shared<SortBudget>(1U << 15U);
  std::map<std::string, TaskMetrics> values_;
};

/// Measures a baseline with the labels, weights and groups of the rows that the compared model reads.
class BaselineMetrics {
 public:
  BaselineMetrics(const Baseline& baseline, const Heads& compared, const std::shared_ptr<SortBudget>& budget, int top)
      : baseline_(baseline),
        heads_(baseline.heads_like(compared)),
        metrics_(heads_, budget, top),
        recorder_(heads_, budget->bytes, metrics_) {}

  void add(const Rows& rows) {
    const std::vector<float> scores = baseline_.scores_for(rows, rows_);
    metrics_.add(scores, Targets::of(rows));
    recorder_.add(scores, Targets::of(rows));
    rows_ += rows.size();
  }

  std::vector<Influences> finish() {
    baseline_.require_rows(rows_);
    return recorder_.influences(metrics_.finish());
  }

 private:
  const Baseline& baseline_;
  Heads heads_;
  TaskMetrics metrics_;
  InfluenceRecorder recorder_;
  std::size_t rows_ = 0;
};

/// Measures the permutation importance of each column, on an even sample of the rows. Columns are shuffled before
/// preprocessing, so the columns that are made from them change too.
class PermutationImportance {
 public:
  PermutationImportance(const Predictor& model, bool is_weighted) : model_(model), sample_(model.schema.shape()) {
    sample_.weighted = is_weighted;
  }

  void add(const Rows& raw) {
    constexpr std::size_t kMostBytes = 32U << 20U;
    const std::size_t most = std::clamp<std::size_t>(kMostBytes / padded_bytes(sample_, model_.schema), 100, 100'000);
    for (std::size_t row = 0; row < raw.size(); ++row, ++seen_) {
      const bool grows = seen_ < most && sample_.list_keys.size() * sizeof(std::uint64_t) < kMostBytes;
      if (grows) sample_.resize(seen_ + 1);
      const std::size_t place = grows ? seen_ : random_.at(0).bits(seen_) % (seen_ + 1);
      if (place < sample_.size()) sample_.copy_row(place, raw, row);
    }
  }

  std::vector<Importance> finish(std::size_t threads, const Context& context) const {
    const std::vector<Feature> all = features();
    const Metrics whole = measure({});
    std::vector<Importance> result(all.size());
    for (std::size_t first = 0; first < all.size(); first += threads) {
      throw_if_cancelled(context);
      parallel_for(std::min(threads, all.size() - first), threads, [&](std::size_t i) {
        const Metrics shuffled = measure(all[first + i]);
        Importance& own = result[first + i] = {all[first + i].name, std::nullopt, error_of(shuffled) - error_of(whole)};
        if (whole.auc && shuffled.auc) own.auc_drop = *whole.auc - *shuffled.auc;
      });
    }
    std::ranges::stable_sort(result, std::greater(),
                             [](const Importance& each) { return each.auc_drop.value_or(each.loss_rise); });
    return result;
  }

 private:
  /// The dense values, keys and lists that are shuffled together: those of one column, or of a whole vector.
  struct Feature {
    std::string name;
    Range dense;
    Range keys;
    Range lists;
  };

  static double error_of(const Metrics& metrics) {
    if (!metrics.tasks.empty()) return loss_of(metrics);
    return std::isnan(metrics.logloss) && metrics.rmse ? *metrics.rmse * *metrics.rmse : metrics.logloss;
  }

  std::vector<Feature> features() const {
    std::vector<Feature> all;
    for (const Column& column : model_.schema.columns) {
      if (column.origin == Column::Origin::kStep || !is_feature(column.role)) continue;
      const Feature last = all.empty() ? Feature() : all.back();
      const auto after = [](Range range) { return Range{range.end, range.end}; };
      if (const std::string name = feature_of(column.name); all.empty() || last.name != name)
        all.push_back({name, after(last.dense), after(last.keys), after(last.lists)});
      Feature& own = all.back();
      Range& range = column.role == Role::kDense ? own.dense : column.role == Role::kMulti ? own.lists : own.keys;
      range.end += column.role == Role::kTime ? 2 : 1;
    }
    return all;
  }

  Metrics measure(const Feature& shuffled) const {
    constexpr std::size_t kPieceRows = 2048;
    const Permutation order(sample_.size(), random_.at(1));
    const Predictor::Scorer score = model_.make_scorer();
    TaskMetrics accumulator(model_.heads);
    Rows piece;
    Buffer<float> scores;
    for (std::size_t first = 0; first < sample_.size(); first += kPieceRows) {
      piece.reshape(sample_, std::min(kPieceRows, sample_.size() - first));
      for (std::size_t row = 0; row < piece.size(); ++row) {
        const std::size_t other = order(first + row);
        piece.copy_row(row, sample_, first + row);
        std::copy_n(sample_.dense.data() + other * piece.dense_width + shuffled.dense.begin, shuffled.dense.size(),
                    piece.dense.data() + row * piece.dense_width + shuffled.dense.begin);
        std::copy_n(sample_.keys.data() + other * piece.key_width + shuffled.keys.begin, shuffled.keys.size(),
                    piece.keys.data() + row * piece.key_width + shuffled.keys.begin);
        for (std::size_t i = shuffled.lists.begin; i < shuffled.lists.end; ++i)
          piece.set_list(row, i, sample_.list(other, i));
      }
      model_.preprocessor.apply(piece);
      scores.resize(piece.size() * count_outputs(model_.heads));
      score(piece, scores.data());
      accumulator.add(scores, Targets::of(piece));
    }
    return accumulator.finish();
  }

  const Predictor& model_;
  Random random_{0, Stream::kImportance};
  Rows sample_;
  std::size_t seen_ = 0;
};

}  // namespace

Analysis analyze_source(const Predictor& model, const Source& source, const PredictOptions& options,
                        std::size_t threads, const Context& context, const Baseline* baseline) {
  std::vector<Task> tasks(model.heads.size());
  std::ranges::transform(model.heads, tasks.begin(), &Head::task);
  check_ranking(options.group, options.top, false, tasks);
  const int top = options.top.value_or(0);
  const std::shared_ptr<SortBudget> budget = MetricsAccumulator::make_budget(options.memory_limit.has_value());
  TaskMetrics accumulator(model.heads, budget, top);
  std::optional<InfluenceRecorder> recorder;
  if (options.intervals || baseline != nullptr) recorder.emplace(model.heads, budget->bytes, accumulator);
  std::optional<BaselineMetrics> other;
  if (baseline != nullptr) other.emplace(*baseline, model.heads, budget, top);
  MetricsByValue breakdown(model, options.by, top);
  const bool is_weighted = model.schema.revision > kFirstRevision && has_weights(source, model.schema, context);
  ScoringPlan plan{true, threads, options.group, {}, options.importance, is_weighted};
  if (plan.with_weight)
    inform(context,
           fmt::format("weight   each row counts as column {} says", in_quotes(model.schema.names(Role::kWeight)[0])));
  PermutationImportance shuffler(model, plan.with_weight);
  if (!options.by.empty()) plan.texts = {options.by};
  score_source(model, source, plan, context, [&](const ScoredBlock& block) {
    accumulator.add(block.scores, Targets::of(block.rows));
    if (recorder) recorder->add(block.scores, Targets::of(block.rows));
    if (other) other->add(block.rows);
    if (!options.by.empty()) breakdown.add(block);
    if (options.importance) shuffler.add(block.rows);
  });
  Analysis analysis{accumulator.finish(), breakdown.finish()};
  if (analysis.metrics.rows == 0) throw_empty(source);
  if (accumulator.weight() == 0) throw InputError(source.name() + ": all rows have a weight of 0.");
  if (!analysis.metrics.auc && model.heads.size() == 1 && has_logit(model.heads[0].task))
    warn(context, "the rows are all of one class, so AUC is undefined.");
  if (top > 0 && !analysis.metrics.ndcg) warn(context, "no row has a label above 0, so NDCG is undefined.");
  warn_of_undefined_tasks(analysis.metrics, model.heads, "the rows", context);
  if (options.importance) analysis.importance = shuffler.finish(threads, context);
  if (!recorder) return analysis;
  const std::vector<Influences> influences = recorder->influences(analysis.metrics);
  analysis.intervals = intervals_of(influences);
  if (other) analysis.differences = differences_between(influences, other->finish());
  return analysis;
}

}  // namespace shoal
