#include "train/report_wire.h"

#include "base/wire.h"
#include "train/report_json.h"

namespace shoal {
namespace {

// Each overload of `members_of` calls `use` with all members of a struct that is not plain.

void members_of(Metrics& metrics, auto&& use) {
  use(metrics.rows, metrics.auc, metrics.logloss, metrics.loss, metrics.tasks, metrics.label);
  for (const MetricKey& metric : kOtherMetrics) use(metrics.*metric.member);
}

void members_of(Validation& validation, auto&& use) { use(validation.epoch, validation.step, validation.metrics); }

void members_of(EpochRecord& record, auto&& use) {
  use(record.epoch, record.step, record.rows, record.train_loss, record.valid);
}

void members_of(AutoTrial& trial, auto&& use) { use(trial.flags, trial.loss); }

void members_of(AutoChoice& choice, auto&& use) { use(choice.flags, choice.trials, choice.trial_rows); }

void members_of(TrainReport& report, auto&& use) {
  use(report.train_rows, report.valid_rows, report.steps, report.workers, report.threads, report.restarts,
      report.seconds, report.seconds_to_first_step, report.rows_per_second, report.stop_reason, report.best,
      report.hosts, report.servers, report.dense_strategy, report.sparse_strategy, report.traffic, report.staleness,
      report.resumed_at, report.skipped_rows, report.evictions, report.progressive, report.history, report.validations,
      report.resizes, report.auto_choice);
}

template <typename T>
void put_value(Writer& message, T& value) {
  if constexpr (Plain<T>) {
    message.put(value);
  } else if constexpr (std::ranges::range<T>) {
    message.put(value.size());
    for (auto& item : value) put_value(message, item);
  } else if constexpr (requires { value.has_value(); }) {
    message.put(value.has_value());
    if (value) put_value(message, *value);
  } else {
    members_of(value, [&](auto&... members) { (put_value(message, members), ...); });
  }
}

template <typename T>
void get_value(Reader& message, T& value) {
  if constexpr (Plain<T>) {
    value = message.get<T>();
  } else if constexpr (std::ranges::range<T>) {
    value.resize(message.count());
    for (auto& item : value) get_value(message, item);
  } else if constexpr (requires { value.has_value(); }) {
    if (message.flag()) get_value(message, value.emplace());
  } else {
    members_of(value, [&](auto&... members) { (get_value(message, members), ...); });
  }
}

}  // namespace

std::string pack(TrainReport report) {
  Writer message;
  put_value(message, report);
  return message.take();
}

TrainReport unpack_report(const std::string& message) {
  TrainReport report;
  Reader items(message);
  get_value(items, report);
  return report;
}

}  // namespace shoal
