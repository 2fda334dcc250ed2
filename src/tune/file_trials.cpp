#include "tune/file_trials.h"

#include <fmt/format.h>

#include "api/devices.h"
#include "api/run.h"
#include "api/settings.h"
#include "api/train.h"
#include "base/report.h"
#include "device/plugin.h"
#include "options/table.h"
#include "tune/forked_trials.h"

namespace shoal {
namespace {

/// Reports each epoch of a trial to the search, and stops the trial when the search says so.
class EpochListener final : public Callback {
 public:
  explicit EpochListener(const TrialWork::Listener& listener) : listener_(listener) {}

  void on_epoch_end(const EpochRecord& record) override {
    Json figures = record.valid ? to_json(Validation{record.epoch, record.step, *record.valid}) : Json::object();
    figures.update(to_json(record));
    stops_ = listener_(static_cast<std::size_t>(record.epoch - 1), figures);
  }

  bool should_stop() override { return stops_; }

 private:
  const TrialWork::Listener& listener_;
  bool stops_ = false;
};

}  // namespace

Json outcome_of(const Json& report) {
  const auto with_validation = [&](Json record) {
    for (const Json& each : report.at("validations")) {
      if (each.at("step") == record.at("step")) record.update(each);
    }
    return record;
  };
  Json history = Json::array();
  for (const Json& record : report.at("history")) history.push_back(with_validation(record));
  const Json& best = report.at("best");
  Json metrics = history.at(best.is_null() ? history.size() - 1 : best.at("epoch").get<std::size_t>() - 1);
  if (!best.is_null()) metrics.update(best);
  if (const Json& early = report.at("progressive"); best.is_null() && !early.is_null()) {
    metrics.update({{"valid_auc", early.at("auc")}, {"valid_logloss", early.at("logloss")}});
    const Json tasks = early.value("tasks", Json::object());
    if (!tasks.empty()) metrics["valid_loss"] = early.at("loss");
    for (const auto& [label, own] : tasks.items()) {
      for (const auto& [key, value] : own.items()) {
        if (value.is_number()) metrics[fmt::format("valid_{}_{}", key, label)] = value;
      }
    }
  }
  return {{"history", history}, {"metrics", metrics}, {"was_cut_short", report.at("stop_reason") == "callback"}};
}

void tune_files(Search& search, std::vector<TrainOptions> options, std::size_t cpus, const Context& context) {
  std::shared_ptr<const TrainingData> data;
  std::string held_key;
  bool has_read = false;
  // The rows of `auto` depend on its choice, which the trials can make side by side.
  const auto reads_own_rows = [&](std::size_t trial) { return options[trial].model.name == kAutoModel; };
  TrialWork work;
  if (std::ranges::any_of(options, uses_gpus)) work.gpus = device::visible_devices(true).size();
  work.needs = [&](std::size_t trial) -> TrialNeeds {
    const Resources& resources = options[trial].resources;
    return {data_key(options[trial]), resources.workers, resources.threads, uses_gpus(options[trial])};
  };
  work.prepare = [&](std::size_t trial) -> std::string {
    try {
      resolve_options(options[trial], !options[trial].valid.empty());
    } catch (const InputError& error) {
      return error.what();
    }
    if (reads_own_rows(trial) || (data && held_key == data_key(options[trial]))) return {};
    data.reset();
    held_key = data_key(options[trial]);
    try {
      TrainOptions reading = options[trial];
      reading.resources = {};
      reading.recovery.min_workers.reset();
      data = std::make_shared<TrainingData>(prepare_files(reading, has_read ? without_messages(context) : context));
      has_read = true;
    } catch (const InputError& error) {
      // If it is the data of all trials, the search itself is wrong.
      if (std::ranges::all_of(options, [&](const TrainOptions& each) { return data_key(each) == held_key; })) throw;
      return error.what();
    }
    return {};
  };
  work.run = [&](const TrialShare& share, const TrialWork::Listener& listener) -> Json {
    const std::size_t trial = share.trial;
    try {
      EpochListener epoch_listener(listener);
      TrainExtras extras{
          .data = reads_own_rows(trial) ? nullptr : data, .most_cores = share.cpus, .first_device = share.gpus.begin};
      return outcome_of(to_json(train_files(options[trial], {&epoch_listener}, {}, extras)->report, false));
    } catch (const std::exception& error) {
      return {{"error", error.what()}};
    }
  };
  run_forked(search, work, cpus, options.at(0).timeout, context);
}

}  // namespace shoal
