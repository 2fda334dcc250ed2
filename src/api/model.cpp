#include <fmt/compile.h>
#include <fmt/format.h>

#include "api/csv_output.h"
#include "api/exported_vectors.h"
#include "api/starting_point.h"
#include "base/cpu.h"
#include "base/messages.h"
#include "base/report.h"
#include "base/text.h"
#include "cluster/placement.h"
#include "files/file_source.h"
#include "files/join_files.h"
#include "files/part_files.h"
#include "model/model_folder.h"
#include "predict/evaluation.h"
#include "predict/row_predictor.h"
#include "prepare/join_builder.h"
#include "recommend/recommender.h"
#include "shoal/shoal.h"
#include "train/run_folder.h"

namespace shoal {
namespace {

std::size_t threads_for(const PredictOptions& options) {
  return threads_within(options.memory_limit, Placement(options.resources, usable_cores()).replicas());
}

void check_part(const PredictOptions& options) {
  require_between("the number of parts", options.parts, 1, kMostParts);
  require_between("--part", options.part, 0, options.parts - 1);
}

ScoringPlan plan_for_predictions(const PredictOptions& options) {
  check_part(options);
  return {.threads = threads_for(options),
          .part = static_cast<std::size_t>(options.part),
          .parts = static_cast<std::size_t>(options.parts)};
}

EvaluationInputs inputs_in(const PredictOptions& options, bool compares) {
  return {compares, !options.items.empty(), !options.exclude.empty(), !options.rank_with.empty()};
}

/// Returns the model with the newer tables and the log that the options name. None of them may be the file `out`.
std::shared_ptr<const FrozenModel> updated(const std::shared_ptr<const FrozenModel>& model,
                                           const PredictOptions& options, const Context& context,
                                           const std::optional<std::string>& out = std::nullopt) {
  if (options.join.empty() && options.history_from.empty()) return model;
  const Hosts one_host;
  const auto log = options.history_from.empty()
                       ? nullptr
                       : std::make_unique<FileSource>(options.history_from, options.text, context.cancelled);
  const std::vector<JoinSource> tables = open_joins(options.join, options.text, context.cancelled);
  if (out) {
    if (log) log->refuse_as_output(*out);
    for (const JoinSource& table : tables) dynamic_cast<const FileSource&>(*table.rows).refuse_as_output(*out);
  }
  auto result = std::make_shared<FrozenModel>(*model);
  result->preprocessor.joins =
      updated_joins(model->schema, model->preprocessor.joins.get(), tables, log.get(),
                    {threads_for(options), context, one_host, options.memory_limit, options.text.cache});
  return result;
}

/// Works as `updated` does, unless the newer tables are for the `other` model alone.
std::shared_ptr<const FrozenModel> updated_unless_for(const std::shared_ptr<const FrozenModel>& model,
                                                      const FrozenModel& other, const PredictOptions& options,
                                                      const Context& context,
                                                      const std::optional<std::string>& out = std::nullopt) {
  return takes_newer_tables(model->schema, other.schema) ? updated(model, options, context, out) : model;
}

/// Opens the files that the options name, and calls `use` with a `Recommender` of them. None may be the file `out`.
template <typename Use>
auto with_recommender(const std::shared_ptr<const FrozenModel>& model, const std::vector<std::string>& users,
                      const PredictOptions& options, const Context& context, const std::optional<std::string>& out,
                      const Use& use) {
  check_part(options);
  const auto open = [&](const std::vector<std::string>& paths) {
    auto source = paths.empty() ? nullptr : std::make_unique<FileSource>(paths, options.text, context.cancelled);
    if (source && out) source->refuse_as_output(*out);
    return source;
  };
  if (std::ranges::count(users, "-") + std::ranges::count(options.items, "-") +
          std::ranges::count(options.exclude, "-") >
      1)
    throw InputError("standard input can be named only once.");
  const FileSource source(users, options.text, context.cancelled);
  if (out) source.refuse_as_output(*out);
  const std::unique_ptr<FileSource> items = open(options.items);
  const std::unique_ptr<FileSource> exclude = open(options.exclude);
  RecommendSources sources{source, items.get(), exclude.get()};
  if (!options.rank_with.empty()) {
    const auto ranking = std::make_shared<const FrozenModel>(load_model(RunFolder::find_model(options.rank_with)));
    if (!ranking->preprocessor.stages.empty()) throw_needs_python(options.rank_with);
    sources.rank_with = updated_unless_for(ranking, *model, options, context, out);
  }
  const std::shared_ptr<const FrozenModel> own =
      updated_unless_for(model, sources.rank_with ? *sources.rank_with : *model, options, context, out);
  Recommender recommender(own, sources, options, threads_for(options), context);
  return use(recommender);
}

}  // namespace

Model::Model(std::shared_ptr<const FrozenModel> frozen)
    : frozen_(std::move(frozen)), rows_(std::make_shared<RowPredictor>(frozen_)) {}

Model Model::load(const std::string& folder) {
  auto model = std::make_shared<FrozenModel>(load_model(RunFolder::find_model(folder)));
  if (!model->preprocessor.stages.empty()) throw_needs_python(folder);
  return Model(std::move(model));
}

void Model::save(const std::string& folder, bool overwrite) const { save_model(*frozen_, folder, overwrite); }

Model Model::with_joins(const PredictOptions& options, const Context& context) const {
  return Model(updated(frozen_, options, context));
}

std::vector<std::string> Model::outputs() const { return output_names(frozen_->heads); }

std::vector<float> Model::predict(const std::vector<std::string>& data, const PredictOptions& options,
                                  const Context& context) const {
  return predict_source(Predictor::of(*updated(frozen_, options, context), options, context),
                        FileSource(data, options.text), plan_for_predictions(options), context);
}

std::uint64_t Model::predict_to_csv(const std::vector<std::string>& data, const std::string& out,
                                    const PredictOptions& options, const Context& context) const {
  ScoringPlan plan = plan_for_predictions(options);
  plan.texts = options.keep;
  const FileSource source(data, options.text);
  source.refuse_as_output(out);
  check_kept_columns(options.keep, frozen_->heads);
  const std::shared_ptr<const FrozenModel> model = updated(frozen_, options, context, out);
  CsvFile csv(out, options, context);
  PredictionWriter writer(csv, frozen_->heads, options.keep);
  const std::uint64_t rows = score_source(Predictor::of(*model, options, context), source, plan, context,
                                          [&](const ScoredBlock& block) { writer.write(block); });
  if (rows == 0 && options.parts == 1)
    warn(context, fmt::format("{}: the data is empty: it has no rows.", source.name()));
  csv.commit(context);
  return rows;
}

Metrics Model::evaluate(const std::vector<std::string>& data, const PredictOptions& options,
                        const Context& context) const {
  PredictOptions plain = options;
  plain.by.clear();
  plain.importance = plain.intervals = false;
  return analyze(data, plain, context).metrics;
}

Analysis Model::analyze(const std::vector<std::string>& data, const PredictOptions& options,
                        const Context& context) const {
  check_evaluation(is_for_retrieval(), options, inputs_in(options, false));
  if (frozen_->catalog)
    return {with_recommender(frozen_, data, options, context, std::nullopt,
                             [](Recommender& each) { return each.evaluate(); })};
  return analyze_source(Predictor::of(*updated(frozen_, options, context), options, context),
                        FileSource(data, options.text), options, threads_for(options), context);
}

Analysis Model::compare(const Model& other, const std::vector<std::string>& data, const PredictOptions& options,
                        const Context& context) const {
  for (const Model* each : {this, &other})
    check_evaluation(each->is_for_retrieval(), options, inputs_in(options, true));
  const FileSource source(data, options.text);
  const std::size_t threads = threads_for(options);
  const Baseline baseline(
      Predictor::of(*updated_unless_for(other.frozen_, *frozen_, options, context), options, context), source, options,
      threads, context);
  const std::shared_ptr<const FrozenModel> own = updated_unless_for(frozen_, *other.frozen_, options, context);
  return analyze_source(Predictor::of(*own, options, context), source, options, threads, context, &baseline);
}

std::vector<Recommendation> Model::recommend(const std::vector<std::string>& users, const PredictOptions& options,
                                             const Context& context) const {
  std::vector<Recommendation> all;
  with_recommender(frozen_, users, options, context, std::nullopt, [&](Recommender& recommender) {
    return recommender.recommend([&](const std::string& user, std::span<const kernels::Match> matches) {
      Recommendation& own = all.emplace_back(Recommendation{user});
      for (const auto [score, number] : matches) {
        own.items.emplace_back(recommender.items().text(number));
        own.scores.push_back(score);
      }
    });
  });
  return all;
}

std::uint64_t Model::recommend_to_csv(const std::vector<std::string>& users, const std::string& out,
                                      const PredictOptions& options, const Context& context) const {
  // `CsvFile` only warns of such a name, because the released `predict` took it.
  if (lower(out).ends_with(".parquet"))
    throw InputError(format_message("{--out}: the top items are written as CSV, so end {} in .csv.", shown(out)));
  return with_recommender(frozen_, users, options, context, out, [&](Recommender& recommender) {
    CsvFile csv(out, options, context);
    csv.text = "user,rank,item,score\n";
    const std::uint64_t count =
        recommender.recommend([&](const std::string& user, std::span<const kernels::Match> matches) {
          for (std::size_t i = 0; i < matches.size(); ++i) {
            csv.cells.append(csv.text, user);
            fmt::format_to(std::back_inserter(csv.text), FMT_COMPILE(",{},"), i + 1);
            csv.cells.append(csv.text, recommender.items().text(matches[i].number));
            fmt::format_to(std::back_inserter(csv.text), FMT_COMPILE(",{}\n"), matches[i].score);
            if (csv.is_full()) csv.flush();
          }
        });
    csv.commit(context);
    return count;
  });
}

bool Model::is_for_retrieval() const { return frozen_->catalog != nullptr; }

std::vector<std::string> Model::columns() const { return rows_->columns(); }

float Model::predict_row(const std::vector<std::string_view>& cells, const Context& context) const {
  if (count_outputs(frozen_->heads) > 1)
    throw InputError(fmt::format("the model predicts {} for a row, so use predict_row_outputs.", listed(outputs())));
  float prediction = 0;
  rows_->predict(cells, {&prediction, 1}, context);
  return prediction;
}

std::vector<float> Model::predict_row_outputs(const std::vector<std::string_view>& cells,
                                              const Context& context) const {
  std::vector<float> predictions(rows_->outputs());
  rows_->predict(cells, predictions, context);
  return predictions;
}

std::vector<float> Model::predict_rows(const std::vector<std::vector<Cell>>& rows, const std::vector<Cell>& shared,
                                       const Context& context) const {
  RowRequest request{.origin = "the request"};
  for (const auto& [column, text] : shared) rows_->add_cell(request, true, column, text);
  for (const std::vector<Cell>& row : rows) {
    for (const auto& [column, text] : row) rows_->add_cell(request, false, column, text);
    request.end_row();
  }
  std::vector<float> predictions(rows.size() * rows_->outputs());
  rows_->predict(request, predictions, context);
  return predictions;
}

Model Model::quantize() const { return Model(std::make_shared<FrozenModel>(frozen_->quantized())); }

std::uint64_t Model::export_vectors(const std::string& column, const std::string& out,
                                    const std::vector<std::string>& data, const PredictOptions& options,
                                    const Context& context) const {
  const ExportedVectors vectors(*frozen_, column, "--vectors");
  const auto source = data.empty() ? nullptr : std::make_unique<FileSource>(data, options.text);
  if (source) source->refuse_as_output(out);
  CsvFile csv(out, options, context);
  csv.text = "id";
  for (std::size_t i = 0, dim = vectors.dim(); i < dim; ++i) csv.text += fmt::format(",v{}", i);
  csv.text += '\n';
  std::uint64_t count = 0;
  vectors.for_each(source.get(), threads_for(options), context, [&](std::string_view id, std::span<const float> row) {
    csv.cells.append(csv.text, id);
    fmt::format_to(std::back_inserter(csv.text), ",{}\n", fmt::join(row, ","));
    ++count;
    if (csv.is_full()) csv.flush(), throw_if_cancelled(context);
  });
  csv.commit(context);
  return count;
}

std::uint64_t Model::table_rows() const { return frozen_->table_rows(); }

std::uint64_t Model::table_bytes() const { return frozen_->table_bytes(); }

}  // namespace shoal
