#include "comm/replica_group.h"

#include <thread>

#include "base/clock.h"
#include "base/cpu.h"
#include "base/stopwatch.h"

namespace shoal {

ReplicaGroup::ReplicaGroup(Arena& arena, std::size_t workers, std::size_t threads, bool spin, RemoteHosts remote)
    : arena_(arena),
      threads_(threads),
      spin_(spin),
      remote_(remote),
      alone_(workers),
      shared_(arena.make<Shared>()),
      members_(arena.make_array<Member>(workers * threads)) {}

std::shared_ptr<const ReplicaGroup> ReplicaGroup::make(std::size_t workers, std::size_t threads, bool spin,
                                                       RemoteHosts remote, double arena_share) {
  const auto arena = std::make_shared<Arena>(arena_share);
  return {new ReplicaGroup(*arena, workers, threads, spin, remote),
          [arena](const ReplicaGroup* group) { delete group; }};
}

void ReplicaGroup::barrier(std::size_t replica) const {
  const std::uint32_t round = shared_.released.value();
  heartbeat(replica);
  if (shared_.arrived.fetch_add(1) + 1 == replicas()) {
    shared_.arrived = 0;
    shared_.released.notify();
    return;
  }
  await(replica, shared_.released, round + 1);
  if (aborted()) throw Aborted();
}

void ReplicaGroup::await(std::size_t replica, EventCount& events, std::uint32_t count) const {
  // Waking a sleeper takes tens of microseconds, which is much of a small step.
  constexpr double kSpinSeconds = 2e-3;
  constexpr int kSpinsBeforeYield = 200;
  const PhaseScope waiting(Phase::kExchange);
  const double sleep_from = spin_ ? now() + kSpinSeconds : 0;
  std::uint32_t seen = 0;
  for (int spins = 0; static_cast<std::int32_t>((seen = events.value()) - count) < 0; ++spins) {
    if (spin_ && spins < kSpinsBeforeYield) {
      cpu_relax();
    } else if (now() < sleep_from) {
      std::this_thread::yield();
    } else {
      idle(replica);
      events.wait(seen, kPollSeconds);
    }
  }
}

void ReplicaGroup::await(EventCount& events, const std::function<bool()>& holds) const {
  for (std::uint32_t seen = events.value(); !holds(); seen = events.value()) {
    if (aborted()) throw Aborted();
    events.wait(seen, kPollSeconds);
  }
}

void ReplicaGroup::heartbeat(std::size_t replica) const {
  if (aborted()) throw Aborted();
  ++members_[replica].heartbeats;
}

void ReplicaGroup::idle(std::size_t replica, const char* awaited) const {
  if (aborted()) throw Aborted();
  ++members_[replica].waits;
  members_[replica].awaited = awaited;
}

void ReplicaGroup::supervise() const {
  if (!supervision_->check) throw Error("the run's servers are not running.");
  supervision_->check();
}

void ReplicaGroup::abort() const {
  shared_.aborted = true;
  shared_.released.notify();
}

std::uint64_t ReplicaGroup::progress_count() const {
  std::uint64_t total = 0;
  for (const Member& member : members_) total += member.heartbeats;
  return total;
}

}  // namespace shoal
