#include "train/snapshot_manager.h"

#include <fmt/format.h>

#include <cmath>
#include <random>

#include "base/messages.h"
#include "base/report.h"
#include "base/text.h"
#include "comm/lost.h"
#include "comm/mesh.h"
#include "state/checkpoint_read_plan.h"

namespace shoal {
namespace {

/// The least seconds between snapshots. Fully asynchronous workers wait for each other only at a snapshot, so they take
/// fewer.
constexpr double kSnapshotSeconds = 0.5;
constexpr double kAsyncSnapshotSeconds = 5;
constexpr double kLongestSnapshotSeconds = 300;
/// The seconds that workers get to end their step after Ctrl-C. After that, the checkpoint is of the last snapshot.
constexpr double kStepGraceSeconds = 3;

/// Returns the value of `Position::order`. Fully asynchronous workers on several hosts take the rows in an order that
/// depends on how the rows were distributed.
std::string order_of(const StrategyPlan& plan, const Hosts& hosts) {
  std::string order;
  for (std::size_t host = 0; plan.is_fully_async() && hosts.count() > 1 && host < hosts.count(); ++host)
    order += fmt::format("{}{}", host > 0 ? "+" : "", hosts.workers_on(host).size());
  return order;
}

CheckpointLinks links_of(Exchange& exchange) {
  if (!exchange.parameter_store().has_remote_rows()) return {};
  Mesh* mesh = exchange.group().mesh();
  return {mesh, mesh->new_channel(), exchange.group().hosts().count()};
}

}  // namespace

SnapshotManager::SnapshotManager(Setup setup, RestartState& restart_state, Exchange& exchange, Trainable& trainable,
                                 Interruption& interruption, const Context& context)
    : setup_(std::move(setup)),
      restart_state_(restart_state),
      exchange_(exchange),
      trainable_(trainable),
      interruption_(interruption),
      context_(context),
      hosts_(exchange.group().hosts()),
      order_(order_of(exchange.plan(), hosts_)),
      links_(links_of(exchange)),
      is_enabled_(setup_.expects_restarts || restart_state.checkpointer.is_on()),
      interval_(
          exchange.plan().is_fully_async() ? kAsyncSnapshotSeconds : kSnapshotSeconds,
          std::min(kLongestSnapshotSeconds,
                   restart_state.checkpointer.is_on() ? restart_state.checkpointer.seconds_between() : INFINITY)) {
  restart_state.checkpointer.require_full_checkpoint();
  restore();
}

SnapshotManager::~SnapshotManager() {
  is_abandoned_ = true;
  if (links_.hosts > 1) restart_state_.checkpointer.abandon();
}

std::optional<Snapshot> SnapshotManager::choose_snapshot(bool snapshot_is_whole) {
  if (snapshot_is_whole) {
    restart_state_.position = restart_state_.restore_point->position;
    inform(context_, fmt::format("resumed  at step {}, from memory", with_commas(restart_state_.position.steps)));
    return *restart_state_.restore_point->snapshot;
  }
  if (const std::optional<Checkpoint>& checkpoint = restart_state_.checkpointer.latest()) {
    if (!Checkpoint::is_in(checkpoint->folder())) {
      throw Error(format_message(
          "{}: the run has to go back to this checkpoint, but it has been deleted. Go on with {--resume}.",
          shown(checkpoint->folder())));
    }
    restart_state_.position = Position::from_json(checkpoint->read_entry("position"));
    restart_state_.checkpointer.hold_model();
    inform(context_,
           fmt::format("resumed  at step {}, from {}", with_commas(checkpoint->steps()), shown(checkpoint->folder())));
    Snapshot snapshot = checkpoint->snapshot();
    trainable_.adapt(snapshot);
    return snapshot;
  }
  if (restart_state_.kept_at && !setup_.can_start_over)
    throw Error(format_message(
        "a part of the model went with a host, and there is no checkpoint to go back to. Pass {--out} to have some."));
  if (restart_state_.restore_point)
    warn(context_, "a part of the model went with a host, and there is no checkpoint, so the run starts over.");
  restart_state_.position = {};
  return restart_state_.warm;
}

void SnapshotManager::restore() {
  const std::optional<RestorePoint>& old = restart_state_.restore_point;
  const std::string tag = old ? Writer().put(old->attempt).put(old->snapshot->steps).take() : "";
  const std::vector<std::string> tags = hosts_.all_gather(tag);
  bool from_memory = old && static_cast<std::size_t>(std::count(tags.begin(), tags.end(), tag)) >= old->hosts;

  Checkpointer& checkpointer = restart_state_.checkpointer;
  const std::optional<Checkpoint>& latest = checkpointer.latest();
  const bool is_shared =
      hosts_.self() == 0 && !from_memory && latest && (hosts_.count() > 1 || latest->has_deferred_checks());
  const CheckpointReadPlan plan(is_shared ? &*latest : nullptr, hosts_, checkpointer.store(), context_);
  std::optional<Snapshot> snapshot;
  Writer word;
  if (hosts_.self() == 0) {
    if (plan.has_found_damage()) checkpointer.go_back_to(setup_.reopen_checkpoint());
    snapshot = choose_snapshot(from_memory);
    attempt_ = std::random_device()();
    word.put(attempt_).put(from_memory);
    if (snapshot && hosts_.count() > 1) snapshot->write(word);
  }
  const std::string heard = hosts_.broadcast(word.bytes());
  if (Reader items(heard); hosts_.self() != 0) {
    attempt_ = items.get<std::uint64_t>();
    from_memory = items.get<bool>() && tag == tags[0];
    if (!items.rest().empty()) snapshot = Snapshot::read(items);
    for (std::size_t i = 0; from_memory && i < snapshot->tables.size(); ++i)
      snapshot->tables[i].read = old->snapshot->tables.at(i).read;
  }

  // On one host nothing can come between, so the old rows need not last until the new ones are all there.
  const bool gives_up_rows = hosts_.count() == 1;
  if (gives_up_rows || !from_memory) restart_state_.restore_point.reset();
  Position& position = restart_state_.position;
  if (position.epoch_rows > 0 && position.order != order_)
    warn(context_,
         "these hosts take the rows in another order, so the rest of this epoch repeats some and misses others.");
  position.order = order_;
  if (snapshot) {
    plan.restrict_to_host(*snapshot);
    exchange_.parameter_store().restore(*snapshot, gives_up_rows ? ReadMode::kLast : ReadMode::kAll);
    exchange_.start_at(snapshot->steps);
  } else {
    exchange_.parameter_store().initialize();
  }
  trainable_.restore(snapshot ? snapshot->worker_states : std::vector<std::string>());
  if (hosts_.self() != 0 && snapshot) snapshot->worker_states.clear();
  if (snapshot && snapshot->steps > 0) store_snapshot(snapshot->steps, std::move(snapshot->worker_states), position);
  if (hosts_.self() == 0 && setup_.on_restored) setup_.on_restored(position);
}

void SnapshotManager::store_snapshot(std::uint64_t steps, std::vector<std::string> worker_states,
                                     const Position& position) {
  RestorePoint point{nullptr, attempt_, links_.hosts, position};
  exchange_.parameter_store().take_snapshot(steps, std::move(worker_states), [&](Snapshot snapshot) {
    restart_state_.restore_point.reset();
    point.snapshot = std::make_shared<const Snapshot>(std::move(snapshot));
    restart_state_.restore_point = std::move(point);
  });
}

std::uint64_t SnapshotManager::steps_ahead(std::uint64_t steps_taken) {
  if (!is_enabled_) return UINT64_MAX;
  if (restart_state_.checkpointer.is_on())
    interruption_.defer(kStepGraceSeconds + (order_.empty() ? 0 : interval_.seconds()));
  return std::min(interval_.steps_ahead(steps_taken), restart_state_.checkpointer.steps_until_due(steps_taken));
}

// Where the order depends on the hosts, the batches of a segment that ends early are not its first ones.
bool SnapshotManager::should_pause() { return interruption_.is_pending() && order_.empty(); }

void SnapshotManager::take_snapshot(const Position& position) {
  interval_.record_pause(position.steps);
  if (!is_enabled_ || position.steps == 0) return;
  await_checkpoint();
  replace_snapshot(position);
}

void SnapshotManager::replace_snapshot(const Position& position) {
  Position noted = position;
  if (setup_.notes) noted.notes = setup_.notes();
  if (setup_.stream_position) noted.stream = setup_.stream_position();
  if (restart_state_.restore_point && restart_state_.restore_point->snapshot->steps == position.steps) {
    restart_state_.restore_point->position = std::move(noted);
    return;
  }
  const double began_at = now();
  store_snapshot(position.steps, executor_->worker_state(position.steps), noted);
  interval_.record_snapshot(began_at);
}

void SnapshotManager::on_pause(const Position& position, bool is_milestone) {
  interval_.record_pause(position.steps);
  Checkpointer& checkpointer = restart_state_.checkpointer;
  const bool stops = interruption_.is_pending();
  const bool grows = !stops && setup_.wants_to_grow && setup_.wants_to_grow();
  const bool saves = checkpointer.is_due(position, is_milestone || stops);
  const bool has_snapshot =
      restart_state_.restore_point && restart_state_.restore_point->snapshot->steps == position.steps;
  if (stops) interruption_.defer(INFINITY);
  if (saves || grows || has_snapshot || (setup_.expects_restarts && interval_.is_due() && !checkpointer.is_busy())) {
    take_snapshot(position);
  } else if (exchange_.parameter_store().has_large_undo_log()) {
    // Only a new snapshot empties the log. The other hosts' shards change as fast as this one's.
    checkpointer.wait_for_rows([this] { exchange_.group().supervise(); });
    replace_snapshot(position);
  }
  if (saves) take_checkpoint();
  if (!stops && !grows) return;
  await_last_checkpoint();
  interruption_.throw_if_pending();
  throw ScaleUpRequested();
}

void SnapshotManager::on_idle(const Position& position) {
  const std::optional<RestorePoint>& last = restart_state_.restore_point;
  const bool lacks_snapshot = position.steps > 0 && (!last || last->snapshot->steps != position.steps);
  // Nothing here waits for a checkpoint that is being written, because rows may arrive at any moment.
  if (interruption_.is_pending() || restart_state_.checkpointer.is_due(position, false) ||
      (is_enabled_ && lacks_snapshot && interval_.is_due() && !restart_state_.checkpointer.is_busy()))
    on_pause(position, false);
}

void SnapshotManager::finish(const Position& position) {
  const bool saves = restart_state_.checkpointer.is_due(position, true);
  if (restart_state_.checkpointer.is_on()) interruption_.defer(INFINITY);
  take_snapshot(position);
  if (saves) take_checkpoint();
  await_last_checkpoint();
  interruption_.defer(0);
}

bool SnapshotManager::take_checkpoint() {
  await_checkpoint();
  const ReadMode read_mode = restart_state_.checkpointer.read_mode();
  if (!restart_state_.start_checkpoint(trainable_, links_)) return false;
  if (links_.hosts > 1) executor_->request_checkpoint_rows(read_mode);
  return true;
}

void SnapshotManager::await_checkpoint() {
  restart_state_.checkpointer.wait([this] { exchange_.group().supervise(); });
  if (const std::string notice = restart_state_.checkpointer.take_notice(); !notice.empty()) inform(context_, notice);
}

void SnapshotManager::await_last_checkpoint() {
  await_checkpoint();
  while (restart_state_.checkpointer.must_be_repeated() && take_checkpoint()) await_checkpoint();
}

void SnapshotManager::join_snapshot(std::uint64_t steps, std::vector<std::string> worker_states) {
  if (writing_.valid()) writing_.get();
  store_snapshot(steps, std::move(worker_states), {});
}

void SnapshotManager::join_checkpoint(ReadMode read_mode) {
  if (writing_.valid()) writing_.get();
  writing_ = std::async(std::launch::async, [this, read_mode, snapshot = restart_state_.restore_point->snapshot] {
    shoal::join_checkpoint(links_, hosts_.self(), *snapshot, read_mode, restart_state_.checkpointer.store(),
                           is_abandoned_);
  });
}

void SnapshotManager::check() {
  if (writing_.valid() && writing_.wait_for(std::chrono::seconds(0)) == std::future_status::ready) writing_.get();
}

}  // namespace shoal
