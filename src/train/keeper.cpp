#include "train/keeper.h"

#include <fmt/format.h>

#include <cmath>
#include <random>

#include "base/report.h"
#include "base/text.h"
#include "comm/lost.h"
#include "comm/mesh.h"

namespace shoal {
namespace {

/// Free workers wait for each other only when they rest, so they do that less often.
constexpr double kMarkSeconds = 0.5;
constexpr double kFreeMarkSeconds = 5;
constexpr double kLongestMarkSeconds = 300;
/// For workers to end their step after Ctrl-C. Then the checkpoint is of the last mark.
constexpr double kStepGraceSeconds = 3;

/// Free workers on several hosts take the rows in an order that depends on how they were dealt.
std::string order_of(const Plan& plan, const Hosts& hosts) {
  std::string order;
  for (std::size_t host = 0; plan.is_free() && hosts.count() > 1 && host < hosts.count(); ++host)
    order += fmt::format("{}{}", host > 0 ? "+" : "", hosts.workers_on(host).size());
  return order;
}

Route route_for_rows(Exchange& exchange) {
  if (!exchange.holdings().has_rows_abroad()) return {};
  Mesh* mesh = exchange.group().mesh();
  return {exchange.group().hosts().count(), [mesh, channel = mesh->new_channel()](const auto& outgoing) {
            std::uint64_t sent = 0;
            return mesh->all_to_all(channel, outgoing, sent);
          }};
}

}  // namespace

Keeper::Keeper(Setup setup, Legacy& legacy, Exchange& exchange, Trainee& trainee, Interruption& interruption,
               const Context& context)
    : setup_(std::move(setup)),
      legacy_(legacy),
      exchange_(exchange),
      trainee_(trainee),
      interruption_(interruption),
      context_(context),
      hosts_(exchange.group().hosts()),
      order_(order_of(exchange.plan(), hosts_)),
      route_(route_for_rows(exchange)),
      guards_(setup_.expects_restarts || legacy.checkpointer.is_on()),
      pace_(exchange.plan().is_free() ? kFreeMarkSeconds : kMarkSeconds,
            std::min(kLongestMarkSeconds,
                     legacy.checkpointer.is_on() ? legacy.checkpointer.seconds_between() : INFINITY)) {
  legacy.checkpointer.start_afresh();
  restore();
}

Keeper::~Keeper() {
  if (route_.hosts > 1) legacy_.checkpointer.abandon();
}

std::optional<Snapshot> Keeper::choose_snapshot(bool mark_is_whole) {
  if (mark_is_whole) {
    legacy_.position = legacy_.mark->position;
    inform(context_, fmt::format("resumed  at step {}, from memory", with_commas(legacy_.position.steps)));
    return *legacy_.mark->snapshot;
  }
  if (const std::optional<Checkpoint>& checkpoint = legacy_.checkpointer.latest()) {
    if (!Checkpoint::is_in(checkpoint->folder())) {
      throw Error(
          fmt::format("{}: the run has to go back to this checkpoint, but it has been deleted. Go on with --resume.",
                      shown(checkpoint->folder())));
    }
    legacy_.position = Position::from_json(checkpoint->read_entry("position"));
    legacy_.checkpointer.hold_model();
    inform(context_,
           fmt::format("resumed  at step {}, from {}", with_commas(checkpoint->steps()), shown(checkpoint->folder())));
    Snapshot snapshot = checkpoint->snapshot();
    trainee_.adapt(snapshot);
    return snapshot;
  }
  if (legacy_.kept_at && !setup_.can_start_over)
    throw Error(
        "a part of the model went with a host, and there is no checkpoint to go back to. Pass --out to have some.");
  if (legacy_.mark)
    warn(context_, "a part of the model went with a host, and there is no checkpoint, so the run starts over.");
  legacy_.position = {};
  return legacy_.warm;
}

void Keeper::restore() {
  const std::optional<Mark>& old = legacy_.mark;
  const std::string tag = old ? Writer().put(old->attempt).put(old->snapshot->steps).take() : "";
  const std::vector<std::string> tags = hosts_.all_gather(tag);
  bool from_marks = old && static_cast<std::size_t>(std::count(tags.begin(), tags.end(), tag)) >= old->hosts;

  std::optional<Snapshot> snapshot;
  Writer word;
  if (hosts_.self() == 0) {
    snapshot = choose_snapshot(from_marks);
    attempt_ = std::random_device()();
    word.put(attempt_).put(from_marks);
    if (snapshot && hosts_.count() > 1) snapshot->write(word);
  }
  const std::string heard = hosts_.broadcast(word.bytes());
  if (Reader items(heard); hosts_.self() != 0) {
    attempt_ = items.get<std::uint64_t>();
    from_marks = items.get<bool>() && tag == tags[0];
    if (!items.rest().empty()) snapshot = Snapshot::read(items);
    for (std::size_t i = 0; from_marks && i < snapshot->tables.size(); ++i)
      snapshot->tables[i].read = old->snapshot->tables.at(i).read;
  }

  // On one host nothing can come between, so the old rows need not last until the new ones are all there.
  const bool gives_up_rows = hosts_.count() == 1;
  if (gives_up_rows || !from_marks) legacy_.mark.reset();
  Position& position = legacy_.position;
  if (position.epoch_rows > 0 && position.order != order_)
    warn(context_,
         "these hosts take the rows in another order, so the rest of this epoch repeats some and misses others.");
  position.order = order_;
  if (snapshot) {
    exchange_.holdings().restore(*snapshot, gives_up_rows ? Reading::kLast : Reading::kAll);
    exchange_.start_at(snapshot->steps);
  } else {
    exchange_.holdings().start_anew();
  }
  trainee_.restore(snapshot ? snapshot->learners : std::vector<std::string>());
  if (hosts_.self() != 0 && snapshot) snapshot->learners.clear();
  if (snapshot && snapshot->steps > 0) put_mark(snapshot->steps, std::move(snapshot->learners), position);
  if (hosts_.self() == 0 && setup_.on_restored) setup_.on_restored(position);
}

void Keeper::put_mark(std::uint64_t steps, std::vector<std::string> learners, const Position& position) {
  Mark mark{nullptr, attempt_, route_.hosts, position};
  exchange_.holdings().mark(steps, std::move(learners), [&](Snapshot snapshot) {
    legacy_.mark.reset();
    mark.snapshot = std::make_shared<const Snapshot>(std::move(snapshot));
    legacy_.mark = std::move(mark);
  });
}

std::uint64_t Keeper::steps_ahead(std::uint64_t steps_taken) {
  if (!guards_) return UINT64_MAX;
  if (legacy_.checkpointer.is_on()) interruption_.put_off(kStepGraceSeconds + (order_.empty() ? 0 : pace_.seconds()));
  return std::min(pace_.steps_ahead(steps_taken), legacy_.checkpointer.steps_until_due(steps_taken));
}

// Where the order depends on the hosts, the batches of a stretch that ends early are not its first ones.
bool Keeper::should_pause() { return interruption_.is_pending() && order_.empty(); }

void Keeper::mark(const Position& position) {
  pace_.rested(position.steps);
  if (!guards_ || position.steps == 0) return;
  Position noted = position;
  if (setup_.notes) noted.notes = setup_.notes();
  await_checkpoint();
  if (legacy_.mark && legacy_.mark->snapshot->steps == position.steps) {
    legacy_.mark->position = std::move(noted);
    return;
  }
  const double began_at = now();
  put_mark(position.steps, team_->remember(position.steps), noted);
  pace_.marked(began_at);
}

void Keeper::rest(const Position& position, bool is_milestone) {
  pace_.rested(position.steps);
  Checkpointer& checkpointer = legacy_.checkpointer;
  const bool stops = interruption_.is_pending();
  const bool grows = !stops && setup_.wants_to_grow && setup_.wants_to_grow();
  const bool saves = checkpointer.is_due(position, is_milestone || stops);
  const bool is_marked = legacy_.mark && legacy_.mark->snapshot->steps == position.steps;
  if (stops) interruption_.put_off(INFINITY);
  if (saves || grows || is_marked || (setup_.expects_restarts && pace_.is_due() && !checkpointer.is_busy()))
    mark(position);
  if (saves) take_checkpoint();
  if (!stops && !grows) return;
  await_last_checkpoint();
  interruption_.throw_if_pending();
  throw Growing();
}

void Keeper::finish(const Position& position) {
  const bool saves = legacy_.checkpointer.is_due(position, true);
  if (legacy_.checkpointer.is_on()) interruption_.put_off(INFINITY);
  mark(position);
  if (saves) take_checkpoint();
  await_last_checkpoint();
  interruption_.put_off(0);
}

bool Keeper::take_checkpoint() {
  await_checkpoint();
  const Reading reading = legacy_.checkpointer.reading();
  if (!legacy_.start_checkpoint(trainee_, route_)) return false;
  if (route_.hosts > 1) team_->call_for_rows(reading);
  return true;
}

void Keeper::await_checkpoint() {
  legacy_.checkpointer.wait([this] { exchange_.group().supervise(); });
  if (const std::string notice = legacy_.checkpointer.take_notice(); !notice.empty()) inform(context_, notice);
}

void Keeper::await_last_checkpoint() {
  await_checkpoint();
  while (legacy_.checkpointer.must_be_repeated() && take_checkpoint()) await_checkpoint();
}

void Keeper::join_mark(std::uint64_t steps, std::vector<std::string> learners) {
  if (sending_.valid()) sending_.get();
  put_mark(steps, std::move(learners), {});
}

void Keeper::join_checkpoint(Reading reading) {
  if (sending_.valid()) sending_.get();
  sending_ = std::async(std::launch::async, [this, reading, snapshot = legacy_.mark->snapshot] {
    Checkpointer::send_rows(*snapshot, reading, route_);
  });
}

void Keeper::check() {
  if (sending_.valid() && sending_.wait_for(std::chrono::seconds(0)) == std::future_status::ready) sending_.get();
}

}  // namespace shoal
