#include "comm/group.h"

#include <thread>

#include "base/clock.h"
#include "base/cpu.h"
#include "base/stopwatch.h"

namespace shoal {

Group::Group(Arena& arena, std::size_t workers, std::size_t threads, bool spin, Abroad abroad)
    : arena_(arena),
      threads_(threads),
      spin_(spin),
      abroad_(abroad),
      alone_(workers),
      shared_(arena.make<Shared>()),
      members_(arena.make_array<Member>(workers * threads)) {}

std::shared_ptr<const Group> Group::make(std::size_t workers, std::size_t threads, bool spin, Abroad abroad,
                                         double arena_share) {
  const auto arena = std::make_shared<Arena>(arena_share);
  return {new Group(*arena, workers, threads, spin, abroad), [arena](const Group* group) { delete group; }};
}

void Group::barrier(std::size_t lane) const {
  const std::uint32_t round = shared_.released.value();
  beat(lane);
  if (shared_.arrived.fetch_add(1) + 1 == lanes()) {
    shared_.arrived = 0;
    shared_.released.notify();
    return;
  }
  await(lane, shared_.released, round + 1);
  if (aborted()) throw Aborted();
}

void Group::await(std::size_t lane, EventCount& events, std::uint32_t count) const {
  // Waking a sleeper takes tens of microseconds, which is much of a small step.
  constexpr double kSpinSeconds = 2e-3;
  constexpr int kSpinsBeforeYield = 200;
  const InPhase waiting(Phase::kExchange);
  const double sleep_from = spin_ ? now() + kSpinSeconds : 0;
  std::uint32_t seen = 0;
  for (int spins = 0; static_cast<std::int32_t>((seen = events.value()) - count) < 0; ++spins) {
    if (spin_ && spins < kSpinsBeforeYield) {
      cpu_relax();
    } else if (now() < sleep_from) {
      std::this_thread::yield();
    } else {
      idle(lane);
      events.wait(seen, kNapSeconds);
    }
  }
}

void Group::await(EventCount& events, const std::function<bool()>& holds) const {
  for (std::uint32_t seen = events.value(); !holds(); seen = events.value()) {
    if (aborted()) throw Aborted();
    events.wait(seen, kNapSeconds);
  }
}

void Group::beat(std::size_t lane) const {
  if (aborted()) throw Aborted();
  ++members_[lane].beats;
}

void Group::idle(std::size_t lane, const char* awaited) const {
  if (aborted()) throw Aborted();
  ++members_[lane].naps;
  members_[lane].awaited = awaited;
}

void Group::supervise() const {
  if (!supervision_->check) throw Error("the run's servers are not running.");
  supervision_->check();
}

void Group::abort() const {
  shared_.aborted = true;
  shared_.released.notify();
}

std::uint64_t Group::pulse() const {
  std::uint64_t total = 0;
  for (const Member& member : members_) total += member.beats;
  return total;
}

}  // namespace shoal
