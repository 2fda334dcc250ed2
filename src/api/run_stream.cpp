// This file has what a `Run` does only if it follows a stream.

#include <fmt/format.h>

#include "api/run.h"
#include "base/messages.h"
#include "base/report.h"
#include "base/text.h"
#include "model/manifest.h"
#include "model/model_folder.h"
#include "options/table.h"

namespace shoal {
namespace {

/// Returns the options that say how the columns are read, as far as they are given.
Json column_settings(const TrainOptions& options) {
  Json settings = Json::object();
  for (const Option& option : option_table()) {
    const bool is_of_columns =
        option.section == Option::Section::kColumns || option.section == Option::Section::kPreprocessing;
    if (is_of_columns && !option.flag.empty() && !option.has_default_in(options))
      settings[option.flag] = option.value_in(options);
  }
  return settings;
}

}  // namespace

void Run::open_stream() {
  if (setup_.only_prepares)
    throw InputError(format_message("with {--follow}, the rows can only be trained on, by one run."));
  if (membership_->is_launched())
    throw InputError(format_message("{--follow} trains on one machine. Run it without a launcher."));
  stream_ = DataStream::open(options_.data[0], options_.text);
  restart_state_->fingerprint.require_stream(column_settings(options_));
  // The rows are not all known, so a checkpoint cannot have their digest.
  wants_digest_ = false;
  // The ids of a stream have no bound.
  options_.tables.keep_ids = false;
}

std::optional<TrainingData> Run::resume_stream() {
  if (!stream_ || !report_.resumed_at) return std::nullopt;
  const fs::path folder = fs::path(options_.out) / RunFolder::kModelFolder;
  if (!is_model_folder(folder)) {
    throw InputError(format_message(
        "{}: is gone, and the run needs its columns to go on. Start anew with {--overwrite}.", shown(folder)));
  }
  const FrozenModel published = load_model(folder, false);
  resumed_heads_ = published.heads;
  const RowShape shape = published.schema.shape();
  TrainingData data{.schema = published.schema,
                    .preprocessor = published.preprocessor,
                    .train = RowStore(shape),
                    .train_rows = 1,
                    .valid = RowStore(shape),
                    .labels = label_statistics(Rows(shape), published.schema.labels),
                    .as_read = published.schema};
  adopt(data);
  inform(membership_->context(), fmt::format("columns  those of {}", shown(folder)));
  return data;
}

void Run::adapt_to_stream(TrainingData& data) {
  const FrozenModel* warm = warm_model();
  if (!data.schema.histories.empty() || !data.preprocessor.stages.empty())
    throw InputError(format_message("{--follow} takes no model with a history or a BatchMapper."));
  if (data.preprocessor.statistics) {
    if (warm == nullptr || warm->schema.field_names() != data.schema.field_names() ||
        warm->schema.names(Role::kDense) != data.schema.names(Role::kDense))
      throw InputError(
          format_message("{--follow} keeps a model's statistics as they are, so it cannot change its columns."));
    // They must not have the labels of the first rows, which are yet to be scored.
    data.preprocessor.statistics = warm->preprocessor.statistics;
  }
  // A column that is constant in the first rows may vary later.
  if (warm == nullptr) std::ranges::replace(data.preprocessor.scaler.factors, 0.0F, 1.0F);
  data.train = RowStore(data.train.shape());
}

std::unique_ptr<Follower> Run::make_follower(const FrozenModel& blank, Exchange& exchange, Trainable& trainable,
                                             const TrainingData& data) {
  if (!stream_rows_) {
    stream_rows_.emplace(*stream_, data, passes(membership_->context()));
    // The checkpoints of a run that this one replaces do not suit the model that it is about to publish.
    const CheckpointFolder checkpoints(options_.out);
    checkpoints.remove_beyond(restart_state_->checkpointer.latest());
    checkpoints.mark_expected(options_.checkpoints.keep > 0);
  }
  const auto save_whole = [this, &trainable] {
    trainable.keep();
    complete_report();
    save(trainable, false);
    kept_.model.reset();
    kept_.spool.reset();
  };
  return std::make_unique<Follower>(options_, *stream_rows_, blank, exchange, save_whole, membership_->context());
}

}  // namespace shoal
