#include "api/train.h"

#include "api/run.h"
#include "data/schema_inference.h"
#include "data/warm_start_columns.h"
#include "files/file_source.h"
#include "files/join_files.h"
#include "model/model_folder.h"
#include "train/report_wire.h"

namespace shoal {
namespace {

Schema schema_of(const Source& source, Run& run) {
  const GuessLevel guesses = run.guesses();
  const FrozenModel* warm = run.warm_model();
  if (warm == nullptr) {
    // The dates that split the rows need their format, even if their column is ignored.
    ColumnOptions sampled = run.options().columns;
    std::erase_if(sampled.ignore, [&](const std::string& name) { return run.options().split == "time:" + name; });
    return infer_schema(sample_for(source, sampled, run.revision()), run.options().columns, guesses, run.revision());
  }
  const WarmStartColumns columns(warm->schema, shown(run.options().warm_start), source);
  const ColumnOptions options = columns.with_defaults(run.options().columns);
  return columns.schema_for(infer_schema(columns, options, guesses, warm->schema.revision), options);
}

TrainingData read_files(Run& run) {
  const TrainOptions& options = run.options();
  const auto has_input = [](const std::vector<std::string>& data) {
    return std::ranges::find(data, "-") != data.end();
  };
  if (has_input(options.data) && has_input(options.valid)) throw InputError("standard input can be named only once.");
  const std::function<bool()>& cancelled = run.membership().context().cancelled;
  if (std::optional<TrainingData> resumed = run.resume_stream()) return std::move(*resumed);
  const FileSource source =
      options.follow ? run.first_rows_of_stream() : FileSource(options.data, options.text, cancelled);
  const auto valid =
      options.valid.empty() ? nullptr : std::make_unique<FileSource>(options.valid, options.text, cancelled);
  const std::vector<JoinSource> tables = open_joins(options.columns.join, options.text, cancelled);
  return run.prepare({.train = source,
                      .valid = valid.get(),
                      .schema = schema_of(JoinedSource(source, tables, options.columns), run),
                      .tables = tables});
}

}  // namespace

TrainingData prepare_files(const TrainOptions& options, const Context& context) {
  const bool has_valid_source = !options.valid.empty();
  Run run(options, {.has_valid_source = has_valid_source, .only_prepares = true}, context);
  return read_files(run);
}

std::optional<TrainResult> train_files(const TrainOptions& options, const std::vector<Callback*>& callbacks,
                                       const Context& context, TrainExtras& extras) {
  Run run(
      options,
      {.has_valid_source = !options.valid.empty(), .most_cores = extras.most_cores, .devices = {extras.first_device}},
      context);
  std::shared_ptr<const FrozenModel> model;
  const FolderUse load = [&](const fs::path& folder) { model = std::make_shared<FrozenModel>(load_model(folder)); };
  try {
    if (extras.data) run.adopt(*extras.data);
    const auto prepare_rows = [&] {
      return extras.data ? extras.data : std::make_shared<TrainingData>(read_files(run));
    };
    std::optional<TrainReport> report;
    const auto fit_once = [&](const TrainingData& data) {
      report = run.fit_builtin(data, {.callbacks = callbacks});
      return report.has_value();
    };
    if (const auto received = run.run_attempts(prepare_rows, fit_once, extras.only_rank_0 ? nullptr : load))
      return model ? std::optional(TrainResult{Model(std::move(model)), unpack_report(*received)}) : std::nullopt;
    model = run.builtin_model();
    if (options.loop.profile) extras.profile = run.activity()["profile"];
    run.broadcast_result(pack(*report), [&](const fs::path& folder) { save_model(*model, folder, false); });
    return TrainResult{Model(std::move(model)), *report};
  } catch (...) {
    run.membership().announce(std::current_exception());
    throw;
  }
}

TrainResult train(const TrainOptions& options, const std::vector<Callback*>& callbacks, const Context& context) {
  TrainExtras extras;
  return *train_files(options, callbacks, context, extras);
}

}  // namespace shoal
