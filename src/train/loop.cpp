#include "train/loop.h"

#include <algorithm>
#include <cmath>

#include "base/checks.h"
#include "base/clock.h"
#include "base/messages.h"
#include "base/report.h"
#include "metrics/task_metrics.h"
#include "train/curves.h"
#include "train/follower.h"

namespace shoal {
namespace {

constexpr std::uint64_t kNever = UINT64_MAX;
constexpr int kDefaultEpochs = 20;
constexpr std::uint64_t kPatientEpochs = 2;

template <typename T>
std::uint64_t or_never(const std::optional<T>& value) {
  return value ? static_cast<std::uint64_t>(*value) : kNever;
}

/// Counts how often more than `patience` validations in a row were no better than the best before them.
int count_plateaus(const std::vector<Validation>& validations, const Selector& selector, int patience) {
  int plateaus = 0;
  int bad = 0;
  const Metrics* best = nullptr;
  for (const Validation& each : validations) {
    const bool improves = best == nullptr || selector.is_better(each.metrics, *best);
    best = improves ? &each.metrics : best;
    plateaus += !improves && bad == patience ? 1 : 0;
    bad = improves || bad == patience ? 0 : bad + 1;
  }
  return plateaus;
}

}  // namespace

void TrainingCost::fill(const Position& position, double started_at, TrainReport& report) const {
  const auto mean = [](std::uint64_t sum, std::uint64_t count) {
    return static_cast<double>(sum) / static_cast<double>(std::max<std::uint64_t>(count, 1));
  };
  if (steps == 0) return;
  report.seconds_to_first_step = first_step_at - started_at;
  report.rows_per_second =
      static_cast<double>(position.rows_trained() - rows_before) / (last_step_at - began_at - validation_seconds);
  report.traffic = {mean(counters.dense_bytes, steps), mean(counters.sparse_bytes, steps), mean(counters.ids, steps)};
  if (!report.staleness) return;
  *report.staleness = {report.staleness->limit, counters.most_staleness, mean(counters.staleness, counters.reads),
                       counters.repeats};
}

Loop::Loop(Setup setup, Executor& executor, Trainable& trainable, SnapshotHooks& snapshot_hooks, const Context& context,
           Position& position, TrainingCost& cost)
    : setup_(std::move(setup)),
      executor_(executor),
      trainable_(trainable),
      snapshot_hooks_(snapshot_hooks),
      context_(context),
      position_(position),
      cost_(cost),
      heads_(trainable.heads()),
      selector_(setup_.options.select, heads_),
      epoch_batches_(setup_.follower != nullptr ? kNever : setup_.epoch_batches),
      epochs_(setup_.options.epochs.value_or(setup_.valid_rows == 0 ? 1 : kDefaultEpochs)),
      last_step_(or_never(setup_.options.max_steps)),
      validate_every_(setup_.valid_rows == 0 ? kNever : or_never(setup_.options.validate_every)),
      patience_(or_never(setup_.options.patience)),
      earlier_counters_(cost.counters),
      earlier_evictions_(position.evictions) {
  const LoopOptions& options = setup_.options;
  if (options.schedule.name == "plateau" && setup_.valid_rows == 0)
    throw InputError("the plateau schedule needs validation rows.");
  if (!options.select.empty() && setup_.valid_rows == 0)
    throw InputError(format_message("{--select} needs validation rows."));
  if (options.calibrate && setup_.valid_rows == 0)
    throw InputError(format_message("{--calibrate} needs validation rows."));
  if (options.calibrate && std::ranges::none_of(heads_, has_logit, &Head::task))
    throw InputError(format_message("{--calibrate} needs a binary label."));
  if (options.epochs) return;
  if (options.max_steps) {
    epochs_ = static_cast<int>(std::min<std::uint64_t>(divide_up(last_step_, epoch_batches_), INT32_MAX));
  } else if (!options.patience) {
    patience_ = kPatientEpochs * (1 + (epoch_batches_ - 1) / validate_every_);
  }
}

StopReason Loop::run() {
  for (bool has_trained = true;; has_trained = train()) {
    publish(snapshot_hooks_.should_pause());
    has_trained ? run_due_actions() : snapshot_hooks_.on_idle(position_);
    if (const std::optional<StopReason> reason = reason_to_stop()) return close(), *reason;
  }
}

bool Loop::awaits_validation() const {
  const std::vector<Validation>& done = position_.validations;
  return setup_.valid_rows > 0 && position_.epoch_rows > 0 && (done.empty() || done.back().step != position_.steps);
}

std::optional<StopReason> Loop::reason_to_stop() const {
  if (position_.steps >= last_step_ || epoch() > epochs_) return StopReason::kFinished;
  if (setup_.follower != nullptr && setup_.follower->has_ended()) return StopReason::kFinished;
  const auto since_best = std::count_if(position_.validations.begin(), position_.validations.end(),
                                        [&](const Validation& each) { return each.step > position_.best_step(); });
  if (static_cast<std::uint64_t>(since_best) >= patience_) return StopReason::kEarlyStopping;
  return position_.was_told_to_stop ? std::optional(StopReason::kCallback) : std::nullopt;
}

Schedule Loop::schedule() const {
  const ScheduleOptions& options = setup_.options.schedule;
  return {options,
          {epoch_batches_, std::min(last_step_, epoch_batches_ * static_cast<std::uint64_t>(epochs_)),
           count_plateaus(position_.validations, selector_, options.decay_patience.value_or(0))}};
}

bool Loop::train() {
  const double start = now();
  if (cost_.steps == 0) cost_ = {.began_at = start, .rows_before = position_.rows_trained()};
  const std::uint64_t steps = position_.steps;
  const std::uint64_t batch = steps % epoch_batches_;
  Segment segment{epoch(), steps, batch,
                  std::min({epoch_batches_ - batch, validate_every_ - steps % validate_every_, last_step_ - steps,
                            snapshot_hooks_.steps_ahead(steps)})};
  if (const std::vector<Validation>& done = position_.validations; !done.empty())
    segment.last_validation = {done.back().metrics.loss, done.back().metrics.auc};
  segment.schedule = schedule();
  Follower* follower = setup_.follower;
  if (follower != nullptr && (segment.batches = stage(segment.batches)) == 0) {
    idle_seconds_ += now() - start;
    position_.was_told_to_stop |= callback_asks_to_stop();
    return false;
  }

  bool pauses = false;
  const SegmentStats stats = executor_.train(segment, [&](const SegmentStats& so_far) {
    // The segments of a stream are short, and it has no end to show the progress towards.
    if (follower != nullptr) return false;
    const std::uint64_t rows = position_.epoch_rows + so_far.rows;
    report_progress(context_,
                    {.stage = Progress::Stage::kTraining,
                     .fraction = static_cast<double>(rows) / static_cast<double>(setup_.train_rows),
                     .rows = rows,
                     .seconds = epoch_seconds_ + now() - start,
                     .epoch = segment.epoch,
                     .epochs = epochs_,
                     .loss = rows > 0 ? std::optional((position_.epoch_loss + so_far.loss) / static_cast<double>(rows))
                                      : std::nullopt});
    pauses |= snapshot_hooks_.should_pause();
    return pauses || callback_asks_to_stop();
  });

  position_.steps += stats.steps;
  position_.epoch_rows += stats.rows;
  position_.epoch_loss += stats.loss;
  position_.evictions = earlier_evictions_ + stats.counters.evictions;
  if (setup_.options.progressive) {
    const std::vector<Histogram> histograms = executor_.progressive();
    position_.add_progressive(heads_, histograms);
    if (follower != nullptr) follower->advance(stats.rows, histograms, position_.rows_trained());
  }
  position_.was_told_to_stop |= stats.stopped && !pauses;

  cost_.last_step_at = now();
  epoch_seconds_ += cost_.last_step_at - start;
  if (cost_.steps == 0) {
    cost_.first_step_at = stats.first_step_at > 0 ? stats.first_step_at : cost_.last_step_at;
    idle_seconds_ = 0;
  }
  cost_.validation_seconds += std::exchange(idle_seconds_, 0);
  cost_.steps += stats.steps;
  cost_.counters = earlier_counters_;
  add(stats.counters, cost_.counters);
  if (setup_.after_segment) setup_.after_segment(stats, cost_.last_step_at - start);
  return true;
}

std::uint64_t Loop::stage(std::uint64_t most_batches) {
  try {
    return setup_.follower->stage(most_batches);
  } catch (const InputError&) {
    // A bad row ends the run, but does not cost what was learnt before it.
    publish(true);
    if (position_.steps > 0) snapshot_hooks_.finish(position_);
    throw;
  }
}

void Loop::publish(bool is_last) {
  if (setup_.follower == nullptr || !setup_.follower->is_publication_due(is_last)) return;
  synchronize();
  const Publication publication = setup_.follower->publish(position_.steps, position_.rows_trained());
  for (Callback* callback : setup_.callbacks) callback->on_publication(publication);
}

void Loop::run_due_actions() {
  const bool ends_epoch = position_.epoch_rows > 0 && position_.steps % epoch_batches_ == 0;
  const bool validates = awaits_validation() && (ends_epoch || position_.steps % validate_every_ == 0);
  if (validates || (ends_epoch && setup_.keep_each_epoch)) {
    synchronize();
    snapshot_hooks_.take_snapshot(position_);
  }
  const bool is_best = validates && validate();
  if (ends_epoch) end_epoch();
  if (position_.steps > 0) position_.was_told_to_stop |= callback_asks_to_stop();
  snapshot_hooks_.on_pause(position_, is_best || ends_epoch);
}

void Loop::close() {
  publish(true);
  snapshot_hooks_.finish(position_);
  if (awaits_validation()) validate();
  if (position_.epoch_rows > 0) end_epoch();
  if (!position_.best && kept_at_ != position_.steps) keep();
}

void Loop::synchronize() {
  if (std::exchange(synchronized_at_, position_.steps) == position_.steps) return;
  executor_.train({.steps_taken = position_.steps}, [](const SegmentStats& /*so_far*/) { return false; });
}

bool Loop::validate() {
  synchronize();
  const double start = now();
  const ValidationResult result = executor_.validate(
      {setup_.options.calibrate, setup_.saves_memory, setup_.on_outputs != nullptr, setup_.options.top.value_or(0)});
  const Validation validation{epoch(), position_.steps, result.metrics};
  // Retrieval has neither labels nor a loss in validation.
  const bool has_labels = !validation.metrics.recall;
  if (has_labels && !std::isfinite(loss_of(validation.metrics))) {
    throw DivergedError(format_message(
        "the validation loss is no longer finite at step {}. Lower {--lr} or {--sparse-lr}.", position_.steps));
  }
  if (position_.validations.empty())
    warn_of_undefined(validation.metrics, has_labels && result.has_one_class && !validation.metrics.auc);

  const bool is_best =
      !position_.best || !setup_.options.keep_best || selector_.is_better(validation.metrics, position_.best->metrics);
  if (is_best) {
    keep();
    position_.best = validation;
    if (has_labels) position_.curves = curves_of(result.histograms);
  }
  position_.validations.push_back(validation);
  if (const Scored all = result.outputs.view(); setup_.on_outputs)
    setup_.on_outputs(all.outputs, all.labels, all.weights, all.groups);
  for (Callback* callback : setup_.callbacks) callback->on_validation(validation, is_best);
  idle_seconds_ += now() - start;
  return is_best;
}

void Loop::warn_of_undefined(const Metrics& metrics, bool has_one_class) const {
  if (has_one_class)
    warn(context_, "the validation rows are all of one class, so AUC is undefined. The loss picks the best model.");
  if (setup_.options.top && !metrics.ndcg)
    warn(context_, "no validation row has a label above 0, so NDCG is undefined.");
  warn_of_undefined_tasks(metrics, heads_, "the validation rows", context_);
  if (!selector_.is_undefined_in(metrics)) return;
  warn(context_, format_message("{--select}: {} is undefined in this run, so the usual metric picks the best model.",
                                printable(setup_.options.select)));
}

void Loop::end_epoch() {
  if (!position_.best && setup_.keep_each_epoch) {
    const double start = now();
    keep();
    idle_seconds_ += now() - start;
  }
  EpochRecord record{epoch(), position_.steps, position_.epoch_rows,
                     position_.epoch_loss / static_cast<double>(position_.epoch_rows)};
  if (!position_.validations.empty()) record.valid = position_.validations.back().metrics;
  position_.history.push_back(record);
  position_.epoch_rows = 0;
  position_.epoch_loss = epoch_seconds_ = 0;
  for (Callback* callback : setup_.callbacks) callback->on_epoch_end(record);
}

void Loop::keep() {
  synchronize();
  trainable_.keep();
  kept_at_ = position_.steps;
  snapshot_hooks_.note_kept(position_.steps);
}

bool Loop::callback_asks_to_stop() const {
  return std::any_of(setup_.callbacks.begin(), setup_.callbacks.end(),
                     [](Callback* callback) { return callback->should_stop(); });
}

}  // namespace shoal
