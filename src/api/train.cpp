#include "api/train.h"

#include "api/run.h"
#include "data/roles.h"
#include "files/file_source.h"
#include "model/model_folder.h"
#include "train/report_wire.h"

namespace shoal {
namespace {

TrainingData read_files(Run& run) {
  const TrainOptions& options = run.options();
  const auto has_input = [](const std::vector<std::string>& data) {
    return std::ranges::find(data, "-") != data.end();
  };
  if (has_input(options.data) && has_input(options.valid)) throw InputError("standard input can be named only once.");
  const std::function<bool()>& cancelled = run.crew().context().cancelled;
  const FileSource source(options.data, options.text, cancelled);
  const auto valid =
      options.valid.empty() ? nullptr : std::make_unique<FileSource>(options.valid, options.text, cancelled);
  return run.prepare({source, valid.get(),
                      run.warm_model() != nullptr ? Schema() : infer_schema(source, options.columns, run.guesses())});
}

std::optional<TrainResult> train_files(const TrainOptions& options, const std::vector<Callback*>& callbacks,
                                       const Context& context, bool for_all_ranks) {
  Run run(options, {.has_valid_source = !options.valid.empty()}, context);
  const Crew& crew = run.crew();
  std::shared_ptr<const FrozenModel> model;
  const FolderUse load = [&](const fs::path& folder) { model = std::make_shared<FrozenModel>(load_model(folder)); };
  try {
    for (std::optional<TrainingData> data;;) {
      if (crew.is_launched()) data.reset();
      if (crew.leads_host()) {
        if (!data) data = read_files(run);
        const std::optional<TrainReport> report = run.fit_builtin(*data, {.callbacks = callbacks});
        if (!report) continue;
        if (crew.rank() == 0) {
          model = run.builtin_model();
          run.hand_out(pack(*report), [&](const fs::path& folder) { save_model(*model, folder, false); });
          return TrainResult{Model(std::move(model)), *report};
        }
      }
      if (const std::optional<std::string> report = run.collect(for_all_ranks ? load : nullptr))
        return model ? std::optional(TrainResult{Model(std::move(model)), unpack_report(*report)}) : std::nullopt;
    }
  } catch (...) {
    crew.announce(std::current_exception());
    throw;
  }
}

}  // namespace

TrainResult train(const TrainOptions& options, const std::vector<Callback*>& callbacks, const Context& context) {
  return *train_files(options, callbacks, context, true);
}

std::optional<TrainResult> train_for_rank_0(const TrainOptions& options, const std::vector<Callback*>& callbacks,
                                            const Context& context) {
  return train_files(options, callbacks, context, false);
}

}  // namespace shoal
