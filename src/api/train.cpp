#include "api/train.h"

#include "api/run.h"
#include "data/roles.h"
#include "data/text_source.h"
#include "model/model_folder.h"
#include "train/report_wire.h"

namespace shoal {
namespace {

std::pair<std::shared_ptr<const FrozenModel>, TrainReport> fit_files(const Run& run, const TrainOptions& options,
                                                                     const std::vector<Callback*>& callbacks) {
  const TextSource source(options.data, options.text);
  const auto valid = options.valid.empty() ? nullptr : std::make_unique<TextSource>(options.valid, options.text);
  const TrainingData data = run.prepare({source, valid.get(), infer_schema(source, options.columns)});
  return run.fit_builtin(data, {.callbacks = callbacks});
}

std::optional<TrainResult> train_files(const TrainOptions& options, const std::vector<Callback*>& callbacks,
                                       const Context& context, bool for_all_ranks) {
  const Run run(options, {.has_valid_source = !options.valid.empty()}, context);
  try {
    std::shared_ptr<const FrozenModel> model;
    TrainReport report;
    if (run.leads_host()) std::tie(model, report) = fit_files(run, options, callbacks);
    if (run.rank() == 0) {
      run.hand_out(pack(report), [&](const fs::path& folder) { save_model(*model, folder, false); });
    } else {
      const FolderUse load = [&](const fs::path& folder) { model = std::make_shared<FrozenModel>(load_model(folder)); };
      report = unpack_report(run.collect(for_all_ranks ? load : nullptr));
    }
    if (!model) return std::nullopt;
    return TrainResult{Model(std::move(model)), std::move(report)};
  } catch (...) {
    run.announce(std::current_exception());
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
