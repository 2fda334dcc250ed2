#include "comm/group.h"

#include <thread>

#include "base/clock.h"
#include "base/cpu.h"

namespace shoal {

Group::Group(Arena& arena, std::size_t workers, std::size_t threads, bool spin)
    : arena_(arena),
      threads_(threads),
      spin_(spin),
      shared_(arena.make<Shared>()),
      members_(arena.make_array<Member>(workers * threads)) {}

std::shared_ptr<const Group> Group::make(std::size_t workers, std::size_t threads, bool spin) {
  const auto arena = std::make_shared<Arena>();
  return {new Group(*arena, workers, threads, spin), [arena](const Group* group) { delete group; }};
}

void Group::barrier(std::size_t lane) const {
  const std::uint32_t round = shared_.released.value();
  beat(lane);
  if (shared_.arrived.fetch_add(1) + 1 == lanes()) {
    shared_.arrived = 0;
    shared_.released.notify();
    members_[lane].advance += 2;
    return;
  }
  ++members_[lane].advance;
  await_release(round);
  if (aborted()) throw Aborted();
  ++members_[lane].advance;
}

void Group::await_release(std::uint32_t round) const {
  // Waking a sleeper takes tens of microseconds, which is much of a small step.
  constexpr double kSpinSeconds = 2e-3;
  constexpr int kSpinsBeforeYield = 200;
  const double sleep_from = spin_ ? now() + kSpinSeconds : 0;
  for (int spins = 0; shared_.released.value() == round; ++spins) {
    if (spin_ && spins < kSpinsBeforeYield) {
      cpu_relax();
    } else if (now() < sleep_from) {
      std::this_thread::yield();
    } else {
      shared_.released.wait(round, 1);
    }
  }
}

void Group::beat(std::size_t lane) const {
  if (aborted()) throw Aborted();
  ++members_[lane].beats;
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

std::uint64_t Group::advance(std::size_t lane) const { return members_[lane].advance; }

}  // namespace shoal
