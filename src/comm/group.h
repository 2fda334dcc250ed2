#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/arena.h"
#include "base/buffer.h"
#include "base/event_count.h"
#include "base/hosts.h"
#include "comm/aborted.h"
#include "comm/mesh.h"
#include "comm/meter.h"

namespace shoal {

/// Something that the lanes rely on, and that runs beside them from their start until the group is aborted.
struct Service {
  enum class Place { kSupervisor, kWorker, kOwnProcess };

  Place place = Place::kSupervisor;
  std::size_t worker = 0;  ///< On this host: the one that it runs in, or that is blamed for it.
  std::string name;        ///< For one with its own process.
  /// Outside the supervisor, it calls `beat` many times a second. That throws `Aborted` when it is to end.
  std::function<void(const std::function<void()>& beat)> run;
};

/// The lanes of one host, in shared memory. A lane is one compute thread of one worker. All lanes run the same
/// code in step, and it makes no difference to them which share a process.
///
/// A wait ends when its cause does or the group is aborted. The supervisor gives it its deadline: it watches
/// `pulse`, and aborts the group when that stands still.
class Group {
 public:
  /// How long a waiting thread sleeps before it looks up.
  static constexpr double kNapSeconds = 0.05;

  /// The other hosts of the run, if there are any. They must outlive the group's use.
  struct Abroad {
    const Hosts* hosts;
    Mesh* mesh;
  };

  /// `spin` makes waiting lanes spin briefly before they sleep, which pays only if each has a core.
  Group(Arena& arena, std::size_t workers, std::size_t threads, bool spin, Abroad abroad = {});

  /// A group with an arena of its own, which lasts as long as it does.
  static std::shared_ptr<const Group> make(std::size_t workers, std::size_t threads, bool spin, Abroad abroad = {},
                                           double arena_share = Arena::kSmallShare);

  Arena& arena() const { return arena_; }
  std::size_t lanes() const { return members_.size(); }
  std::size_t threads() const { return threads_; }
  /// Counted on this host.
  std::size_t worker_of(std::size_t lane) const { return lane / threads_; }
  /// Counted over all hosts.
  std::size_t number_of(std::size_t lane) const { return hosts().own_workers().begin + worker_of(lane); }
  int rank_of(std::size_t lane) const { return hosts().rank_of(number_of(lane)); }
  const Hosts& hosts() const { return abroad_.hosts != nullptr ? *abroad_.hosts : alone_; }
  /// Null on one host. Only the supervisor's threads may use it.
  Mesh* mesh() const { return abroad_.mesh; }
  Meter& meter() const { return shared_.meter; }

  /// Returns when all lanes have called it. What each wrote before is then visible to all.
  void barrier(std::size_t lane) const;
  /// Shows that a lane is at work, and throws `Aborted` if it should not be.
  void beat(std::size_t lane) const;
  /// The same for a lane that waits. `awaited` is a server's name that was made before the workers, or null.
  void idle(std::size_t lane, const char* awaited = nullptr) const;
  /// Waits until `events` has counted to `count`.
  void await(std::size_t lane, EventCount& events, std::uint32_t count) const;
  /// The same for a service of the supervisor's, which waits until `holds`.
  void await(EventCount& events, const std::function<bool()>& holds) const;

  void abort() const;
  bool aborted() const { return shared_.aborted.load(); }
  /// Grows as long as any lane makes progress.
  std::uint64_t pulse() const;
  /// Grows as long as a lane works or waits. It stands still for the one that holds up the rest.
  std::uint64_t signs_of_life(std::size_t lane) const { return members_[lane].beats + members_[lane].naps; }
  const char* awaited_by(std::size_t lane) const { return members_[lane].awaited; }

  /// Call it before the workers start.
  void add(Service service) const { supervision_->services.push_back(std::move(service)); }
  const std::vector<Service>& services() const { return supervision_->services; }
  /// The supervisor calls it while it waits for a service. It throws if the run cannot go on.
  void supervise() const;
  void on_supervise(std::function<void()> check) const { supervision_->check = std::move(check); }

 private:
  struct Shared {
    alignas(kCacheLine) std::atomic<std::uint32_t> arrived = 0;
    alignas(kCacheLine) EventCount released;
    std::atomic<bool> aborted = false;
    alignas(kCacheLine) Meter meter;
  };

  struct alignas(kCacheLine) Member {
    std::atomic<std::uint64_t> beats = 0;
    std::atomic<std::uint64_t> naps = 0;
    std::atomic<const char*> awaited = nullptr;
  };

  struct Supervision {
    std::vector<Service> services;
    std::function<void()> check;
  };

  Arena& arena_;
  std::size_t threads_;
  bool spin_;
  Abroad abroad_;
  Hosts alone_;
  Shared& shared_;
  std::span<Member> members_;
  std::unique_ptr<Supervision> supervision_ = std::make_unique<Supervision>();
};

}  // namespace shoal
