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

/// A background task that the replicas rely on, such as a parameter server. It runs from their start until their group
/// is aborted.
struct Service {
  /// Where a service runs: as a thread of the supervisor, as a thread of a worker, or as a process of its own.
  enum class Place { kSupervisor, kWorker, kOwnProcess };

  Place place = Place::kSupervisor;
  std::size_t worker = 0;  ///< The worker of this host that the service runs in, or that is blamed for it.
  std::string name;        ///< What messages call a service with a process of its own.
  /// The service's body. Outside the supervisor it must call `heartbeat` many times a second, which throws `Aborted`
  /// when the service is to end.
  std::function<void(const std::function<void()>& heartbeat)> run;
};

/// Synchronizes the replicas of one host through shared memory. A replica is a thread that runs the model on one slice
/// of each batch. All replicas run the same code in step, whether or not they share a process.
///
/// A wait ends when its event comes or the group is aborted. Waits have no deadline of their own: the supervisor
/// watches `progress_count`, and aborts the group when that stands still.
class ReplicaGroup {
 public:
  /// How long a waiting thread sleeps before it checks whether it should go on.
  static constexpr double kPollSeconds = 0.05;

  /// The other hosts of a run and the connections to them, or nulls on one host. Both must outlive the group's use.
  struct RemoteHosts {
    const Hosts* hosts;
    Mesh* mesh;
  };

  /// `spin` makes waiting replicas spin briefly before they sleep, which pays only if each has a core.
  ReplicaGroup(Arena& arena, std::size_t workers, std::size_t threads, bool spin, RemoteHosts remote = {});

  /// Makes a group with an arena of its own, which lasts as long as the group does.
  static std::shared_ptr<const ReplicaGroup> make(std::size_t workers, std::size_t threads, bool spin,
                                                  RemoteHosts remote = {}, double arena_share = Arena::kSmallShare);

  Arena& arena() const { return arena_; }
  std::size_t replicas() const { return members_.size(); }
  std::size_t threads() const { return threads_; }
  /// Returns the number of a replica's worker among those of this host.
  std::size_t worker_of(std::size_t replica) const { return replica / threads_; }
  /// Returns the number of a replica's worker among those of all hosts.
  std::size_t number_of(std::size_t replica) const { return hosts().own_workers().begin + worker_of(replica); }
  int rank_of(std::size_t replica) const { return hosts().rank_of(number_of(replica)); }
  const Hosts& hosts() const { return remote_.hosts != nullptr ? *remote_.hosts : alone_; }
  /// Returns null on one host. Only the supervisor's threads may use the mesh.
  Mesh* mesh() const { return remote_.mesh; }
  Meter& meter() const { return shared_.meter; }

  /// Returns when all replicas have called it. What each wrote before is then visible to all.
  void barrier(std::size_t replica) const;
  /// Shows that a replica is at work, and throws `Aborted` if it should not be.
  void heartbeat(std::size_t replica) const;
  /// Shows that a replica is alive and waiting, and throws as `heartbeat` does. `awaited` is null, or the name of a
  /// server, in memory that was allocated before the workers were forked.
  void idle(std::size_t replica, const char* awaited = nullptr) const;
  /// Waits until `events` has counted to `count`.
  void await(std::size_t replica, EventCount& events, std::uint32_t count) const;
  /// Waits, for a service in the supervisor, until `holds` returns true.
  void await(EventCount& events, const std::function<bool()>& holds) const;

  void abort() const;
  bool aborted() const { return shared_.aborted.load(); }
  /// Returns a count that grows as long as any replica makes progress.
  std::uint64_t progress_count() const;
  /// Returns a count that grows while a replica works or waits. It stands still for a replica that holds up the rest.
  std::uint64_t liveness_count(std::size_t replica) const {
    return members_[replica].heartbeats + members_[replica].waits;
  }
  const char* awaited_by(std::size_t replica) const { return members_[replica].awaited; }

  /// Adds a service. Call it before the workers start.
  void add(Service service) const { supervision_->services.push_back(std::move(service)); }
  const std::vector<Service>& services() const { return supervision_->services; }
  /// Throws if the run cannot go on. The supervisor calls it while it waits for a service.
  void supervise() const;
  void on_supervise(std::function<void()> check) const { supervision_->check = std::move(check); }

 private:
  /// The barrier, the abort flag and the counters, which all processes of the group share.
  struct Shared {
    alignas(kCacheLine) std::atomic<std::uint32_t> arrived = 0;
    alignas(kCacheLine) EventCount released;
    std::atomic<bool> aborted = false;
    alignas(kCacheLine) Meter meter;
  };

  /// What one replica publishes so that the supervisor can tell whether it is stuck, and on what.
  struct alignas(kCacheLine) Member {
    std::atomic<std::uint64_t> heartbeats = 0;
    std::atomic<std::uint64_t> waits = 0;
    std::atomic<const char*> awaited = nullptr;
  };

  /// The group's services and the supervisor's health check, which stay in the supervisor's own memory.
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
