// This file has what a `Run` reports and saves, also when it cannot finish.

#include <fmt/format.h>

#include <cmath>

#include "api/announcements.h"
#include "api/run.h"
#include "api/starting_point.h"
#include "base/messages.h"
#include "base/report.h"
#include "base/text.h"
#include "options/settings.h"
#include "train/curves.h"

namespace shoal {

void Run::record_membership(const TrainingData& data) {
  const Hosts& hosts = membership_->hosts();
  const StrategyPlan& plan = membership_->plan();
  if (report_.workers != static_cast<int>(hosts.workers())) {
    announce_workers(membership_->placement(), hosts, report_.workers == 0, membership_->context());
    if (devices_)
      inform(membership_->context(),
             fmt::format("device   {}{}", devices_->name, hosts.workers() > 1 ? ", one for each worker" : ""));
    if (is_first() && (report_.workers == 0 || plan.reported_sparse() != report_.sparse_strategy))
      plan.announce(options_.strategy, membership_->context());
  }
  report_.train_rows = data.train_rows;
  report_.valid_rows = data.valid_rows;
  report_.skipped_rows = data.skipped_rows;
  report_.workers = static_cast<int>(hosts.workers());
  report_.threads = static_cast<int>(membership_->placement().threads);
  report_.hosts = static_cast<int>(hosts.count());
  report_.servers = static_cast<int>(plan.servers);
  report_.dense_strategy = plan.dense;
  report_.sparse_strategy = plan.reported_sparse();
  if (plan.has_async_part())
    report_.staleness = {std::max(plan.max_staleness, report_.staleness.value_or(Staleness()).limit)};
}

void Run::note_segment(Executor& executor, Exchange& exchange, const SegmentStats& stats, double seconds) {
  activity_.timeline.add({restart_state_->position.steps, now() - started_at_, exchange.table_rows(), report_.workers,
                          membership_->restarts(), stats.rows, stats.loss, seconds});
  if (!options_.loop.profile) return;
  for (ReplicaProfile& time : executor.take_times()) activity_.profile.add(std::move(time));
}

Json Run::activity() const {
  const Position& position = restart_state_->position;
  const auto& early = position.progressive;
  Json json = {{"invocation", options_.invocation},
               {"settings", stored_settings(options_, setup_.is_builtin)},
               {"resumed_at", report_.resumed_at ? Json(*report_.resumed_at) : Json()},
               {"seconds", now() - started_at_},
               {"rows_per_second", report_.rows_per_second},
               {"profile", activity_.profile.is_empty() ? Json() : activity_.profile.to_json()},
               {"curves", !early.empty() && !position.best ? curves_of(early) : position.curves},
               {"timeline", activity_.timeline.to_json()}};
  if (report_.auto_choice) json["auto"] = to_json(*report_.auto_choice);
  json.update(activity_.subject);
  return json;
}

std::map<std::string, std::string> Run::profile_files() const {
  return activity_.profile.is_empty() ? std::map<std::string, std::string>() : activity_.profile.files();
}

void Run::complete_report() {
  restart_state_->position.fill(report_);
  restart_state_->cost.fill(restart_state_->position, started_at_, report_);
  report_.restarts = membership_->restarts();
  if (!stream_rows_) return;
  report_.train_rows = restart_state_->position.rows_trained();
  report_.skipped_rows = stream_rows_->skipped_rows();
}

void Run::save(const Trainable& trainable, bool complete) {
  folder_->save(trainable, stored_settings(options_, setup_.is_builtin), report_, complete);
  // A run that had nothing left to do keeps what it noted when it did the work.
  if (!activity_.timeline.is_empty() || !resumes_in_place(options_))
    save_activity(options_.out, activity(), profile_files());
}

void Run::save_after_failure(Trainable& trainable, bool may_checkpoint) {
  Checkpointer& checkpointer = restart_state_->checkpointer;
  Interruption& interruption = membership_->interruption();
  const auto try_to = [&](std::string_view what, const std::function<void()>& action) {
    try {
      if (!interruption.is_urgent()) action();
    } catch (const std::runtime_error& error) {
      const auto* own = dynamic_cast<const Error*>(&error);
      const Message cause = own != nullptr ? own->message() : error.what();
      warn(membership_->context(), format_message("could not save {}: {}", what, cause));
    } catch (...) {
      checkpointer.abandon();
      throw;
    }
    checkpointer.abandon();
  };

  interruption.defer(INFINITY);
  try_to("a checkpoint", [&] {
    const auto finish = [&] { checkpointer.wait([&] { interruption.poll(); }); };
    finish();
    const std::optional<RestorePoint>& restore_point = restart_state_->restore_point;
    if (may_checkpoint && !checkpointer.has_failed() && restore_point && restore_point->hosts == 1 &&
        checkpointer.is_due(restore_point->position, true) && restart_state_->start_checkpoint(trainable, {}))
      finish();
    if (may_checkpoint && checkpointer.is_on() && checkpointer.latest()) {
      inform(membership_->context(), fmt::format("the last checkpoint is of step {}: go on from it with --resume",
                                                 with_commas(checkpointer.latest()->steps())));
    }
  });
  // A run that follows a stream has published its model already.
  if (stream_) {
    return try_to("the run's record", [&] {
      if (!stream_rows_ || restart_state_->cost.steps == 0 || !RunFolder::may_be_unfinished_stream(options_.out))
        return;
      complete_report();
      folder_->save_record(stored_settings(options_, setup_.is_builtin), report_, false);
      save_activity(options_.out, activity(), profile_files());
    });
  }
  try_to("the best model so far", [&] {
    if (!folder_ || !restart_state_->load_kept_model(trainable)) return;
    complete_report();
    save(trainable, false);
    inform(membership_->context(), fmt::format("saved the best model so far, from step {}, in {}",
                                               *restart_state_->kept_at, shown(options_.out)));
  });
}

}  // namespace shoal
