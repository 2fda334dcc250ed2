#include "train/loop.h"

#include <algorithm>
#include <cmath>

#include "base/checks.h"
#include "base/clock.h"
#include "base/report.h"
#include "train/metrics.h"

namespace shoal {
namespace {

constexpr std::uint64_t kNever = UINT64_MAX;
constexpr int kDefaultEpochs = 20;
constexpr std::uint64_t kPatientEpochs = 2;

template <typename T>
std::uint64_t or_never(const std::optional<T>& value) {
  return value ? static_cast<std::uint64_t>(*value) : kNever;
}

void note(const Readings& readings, TrainReport& report) {
  const auto mean = [](std::uint64_t sum, std::uint64_t count) {
    return static_cast<double>(sum) / static_cast<double>(std::max<std::uint64_t>(count, 1));
  };
  report.traffic = {mean(readings.dense_bytes, report.steps), mean(readings.sparse_bytes, report.steps),
                    mean(readings.ids, report.steps)};
  if (!report.staleness) return;
  *report.staleness = {report.staleness->limit, readings.most_staleness, mean(readings.staleness, readings.reads),
                       readings.repeats};
}

}  // namespace

void check(const LoopOptions& options) {
  const auto positive = [](std::string_view option, const auto& value) {
    if (value) require(*value >= 1, option, "at least 1", *value);
  };
  positive("--epochs", options.epochs);
  positive("--max-steps", options.max_steps);
  positive("--validate-every", options.validate_every);
  positive("--patience", options.patience);
  require_between("--batch-size", options.batch_size, 1, std::int64_t{1} << 24);
}

Loop::Loop(Setup setup, Team& team, Trainee& trainee, const Context& context, TrainReport& report)
    : setup_(std::move(setup)),
      team_(team),
      trainee_(trainee),
      context_(context),
      report_(report),
      epoch_batches_(divide_up(setup_.train_rows, static_cast<std::size_t>(setup_.options.batch_size))),
      epochs_(setup_.options.epochs.value_or(setup_.valid_labels.empty() ? 1 : kDefaultEpochs)),
      last_step_(or_never(setup_.options.max_steps)),
      validate_every_(setup_.valid_labels.empty() ? kNever : or_never(setup_.options.validate_every)),
      patience_(or_never(setup_.options.patience)) {
  const LoopOptions& options = setup_.options;
  if (options.epochs) return;
  if (options.max_steps) {
    epochs_ = static_cast<int>(std::min<std::uint64_t>(divide_up(last_step_, epoch_batches_), INT32_MAX));
  } else if (!options.patience) {
    patience_ = kPatientEpochs * (1 + (epoch_batches_ - 1) / validate_every_);
  }
}

void Loop::run() {
  steps_began_at_ = now();
  for (int done = 0; done < epochs_ && !stopped_; ++done) run_epoch(done + 1);
  if (!report_.best && !setup_.keep_each_epoch) trainee_.keep();
}

void Loop::run_epoch(int epoch) {
  EpochRecord record{.epoch = epoch};
  epoch_seconds_ = 0;
  const std::uint64_t first_step = report_.steps;
  for (std::uint64_t batch = 0; batch < epoch_batches_ && !stopped_; batch = report_.steps - first_step) {
    const std::uint64_t until_validation = validate_every_ - report_.steps % validate_every_;
    train(batch, std::min({epoch_batches_ - batch, until_validation, last_step_ - report_.steps}), record);
    if (report_.steps == last_step_) stop(StopReason::kFinished);
    if (epoch == epochs_ && report_.steps - first_step == epoch_batches_) stop(StopReason::kFinished);
    if (!setup_.valid_labels.empty()) record.valid = validate(epoch);
    if (callback_asks_to_stop()) stop(StopReason::kCallback);
  }
  if (!report_.best && setup_.keep_each_epoch) {
    const double start = now();
    trainee_.keep();
    validation_seconds_ += now() - start;
  }
  record.step = report_.steps;
  record.train_loss /= static_cast<double>(record.rows);
  report_.history.push_back(record);
  for (Callback* callback : setup_.callbacks) callback->on_epoch_end(record);
  if (callback_asks_to_stop()) stop(StopReason::kCallback);
}

void Loop::train(std::uint64_t first_batch, std::uint64_t batches, EpochRecord& record) {
  const double start = now();
  Segment segment{record.epoch, report_.steps, first_batch, batches};
  if (!report_.validations.empty()) segment.last_validation = report_.validations.back().metrics;
  const Tally tally = team_.train(segment, [&](const Tally& so_far) {
    const std::uint64_t rows = record.rows + so_far.rows;
    report_progress(context_,
                    {.stage = Progress::Stage::kTraining,
                     .fraction = static_cast<double>(rows) / static_cast<double>(setup_.train_rows),
                     .rows = rows,
                     .seconds = epoch_seconds_ + now() - start,
                     .epoch = record.epoch,
                     .epochs = epochs_,
                     .loss = rows > 0 ? std::optional((record.train_loss + so_far.loss) / static_cast<double>(rows))
                                      : std::nullopt});
    return callback_asks_to_stop();
  });
  const double end = now();
  epoch_seconds_ += end - start;
  record.rows += tally.rows;
  record.train_loss += tally.loss;
  if (report_.steps == 0)
    report_.seconds_to_first_step = (tally.first_step_at > 0 ? tally.first_step_at : end) - setup_.started_at;
  report_.steps += tally.steps;
  rows_trained_ += tally.rows;
  report_.rows_per_second = static_cast<double>(rows_trained_) / (end - steps_began_at_ - validation_seconds_);
  note(tally.readings, report_);
  if (tally.stopped) stop(StopReason::kCallback);
}

Metrics Loop::validate(int epoch) {
  const double start = now();
  const kernels::ConstMatrix outputs = team_.score();
  const Validation validation{epoch, report_.steps, trainee_.measure(outputs, setup_.valid_labels)};
  if (!std::isfinite(loss_of(validation.metrics))) {
    throw DivergedError(
        fmt::format("the validation loss is no longer finite at step {}. Lower --lr or --sparse-lr.", report_.steps));
  }
  const auto& labels = setup_.valid_labels;
  if (report_.validations.empty() &&
      std::adjacent_find(labels.begin(), labels.end(), std::not_equal_to()) == labels.end()) {
    warn(context_, "the validation rows are all of one class, so AUC is undefined. The loss picks the best model.");
  }
  report_.validations.push_back(validation);

  const bool is_best =
      !report_.best || !setup_.options.keep_best || is_better(validation.metrics, report_.best->metrics);
  if (is_best) {
    trainee_.keep();
    report_.best = validation;
    validations_since_best_ = 0;
  } else if (++validations_since_best_ >= patience_) {
    stop(StopReason::kEarlyStopping);
  }
  if (setup_.on_outputs) setup_.on_outputs(outputs, labels);
  for (Callback* callback : setup_.callbacks) callback->on_validation(validation, is_best);
  validation_seconds_ += now() - start;
  return validation.metrics;
}

bool Loop::callback_asks_to_stop() const {
  return std::any_of(setup_.callbacks.begin(), setup_.callbacks.end(),
                     [](Callback* callback) { return callback->should_stop(); });
}

void Loop::stop(StopReason reason) {
  if (!stopped_) report_.stop_reason = reason;
  stopped_ = true;
}

}  // namespace shoal
