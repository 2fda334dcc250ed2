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

/// Something that the replicas rely on, and that runs beside them from their start until the group is aborted.
struct Service {
  enum class Place { kSupervisor, kWorker, kOwnProcess };

  Place place = Place::kSupervisor;
  std::size_t worker = 0;  ///< On this host: the one that it runs in, or that is blamed for it.
  std::string name;        ///< For one with its own process.
  /// Outside the supervisor, it calls `heartbeat` many times a second. That throws `Aborted` when it is to end.
  std::function<void(const std::function<void()>& heartbeat)> run;
};

/// The replicas of one host, in shared memory. A replica is one compute thread of one worker. All replicas run the same
/// code in step, and it makes no difference to them which share a process.
///
/// A wait ends when its cause does or the group is aborted. The supervisor gives it its deadline: it watches
/// `progress_count`, and aborts the group when that stands still.
class ReplicaGroup {
 public:
  /// How long a waiting thread sleeps before it looks up.
  static constexpr double kPollSeconds = 0.05;

  /// The other hosts of the run, if there are any. They must outlive the group's use.
  struct RemoteHosts {
    const Hosts* hosts;
    Mesh* mesh;
  };

  /// `spin` makes waiting replicas spin briefly before they sleep, which pays only if each has a core.
  ReplicaGroup(Arena& arena, std::size_t workers, std::size_t threads, bool spin, RemoteHosts remote = {});

  /// A group with an arena of its own, which lasts as long as it does.
  static std::shared_ptr<const ReplicaGroup> make(std::size_t workers, std::size_t threads, bool spin,
                                                  RemoteHosts remote = {}, double arena_share = Arena::kSmallShare);

  Arena& arena() const { return arena_; }
  std::size_t replicas() const { return members_.size(); }
  std::size_t threads() const { return threads_; }
  /// Counted on this host.
  std::size_t worker_of(std::size_t replica) const { return replica / threads_; }
  /// Counted over all hosts.
  std::size_t number_of(std::size_t replica) const { return hosts().own_workers().begin + worker_of(replica); }
  int rank_of(std::size_t replica) const { return hosts().rank_of(number_of(replica)); }
  const Hosts& hosts() const { return remote_.hosts != nullptr ? *remote_.hosts : alone_; }
  /// Null on one host. Only the supervisor's threads may use it.
  Mesh* mesh() const { return remote_.mesh; }
  Meter& meter() const { return shared_.meter; }

  /// Returns when all replicas have called it. What each wrote before is then visible to all.
  void barrier(std::size_t replica) const;
  /// Shows that a replica is at work, and throws `Aborted` if it should not be.
  void heartbeat(std::size_t replica) const;
  /// The same for a replica that waits. `awaited` is a server's name that was made before the workers, or null.
  void idle(std::size_t replica, const char* awaited = nullptr) const;
  /// Waits until `events` has counted to `count`.
  void await(std::size_t replica, EventCount& events, std::uint32_t count) const;
  /// The same for a service of the supervisor's, which waits until `holds`.
  void await(EventCount& events, const std::function<bool()>& holds) const;

  void abort() const;
  bool aborted() const { return shared_.aborted.load(); }
  /// Grows as long as any replica makes progress.
  std::uint64_t progress_count() const;
  /// Grows as long as a replica works or waits. It stands still for the one that holds up the rest.
  std::uint64_t liveness_count(std::size_t replica) const {
    return members_[replica].heartbeats + members_[replica].waits;
  }
  const char* awaited_by(std::size_t replica) const { return members_[replica].awaited; }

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
    std::atomic<std::uint64_t> heartbeats = 0;
    std::atomic<std::uint64_t> waits = 0;
    std::atomic<const char*> awaited = nullptr;
  };

  struct Supervision {
    std::vector<Service> services;
    std::function<void()> check;
  };

  Arena& arena_;
  std::size_t threads_;
  bool spin_;
  RemoteHosts remote_;
  Hosts alone_;
  Shared& shared_;
  std::span<Member> members_;
  std::unique_ptr<Supervision> supervision_ = std::make_unique<Supervision>();
};

}  // namespace shoal
