#pragma once

#include <map>
#include <optional>
#include <vector>

#include "server/endpoints.h"
#include "server/store.h"
#include "strategy/plan.h"

namespace shoal {

/// Registers a run's parameter servers or table shards as services of the replica group, and gives each its stores. The
/// object must not move.
class ServerSet {
 public:
  /// Parameter servers are processes of their own, assigned to the hosts in turn. A shard is a thread of its worker.
  enum class Kind { kParameterServers, kShards };

  ServerSet(Kind kind, const ReplicaGroup& group, const StrategyPlan& plan, const NetworkAccess& access);
  ServerSet(const ServerSet&) = delete;
  ServerSet& operator=(const ServerSet&) = delete;

  /// Returns the host of each server.
  const std::vector<std::size_t>& shard_hosts() const { return shard_hosts_; }
  /// Adds a store, and returns its number. It calls `make` for each server of this host. Call it before the workers
  /// start.
  std::uint32_t add(const std::function<StoreSpec(std::size_t server)>& make);
  void start_at(std::uint64_t steps_taken) { steps_taken_ = steps_taken; }

  std::unique_ptr<Client> client_for_replica(std::size_t replica) const {
    return endpoints_->client_for_replica(replica);
  }
  Client& supervisors_client();

 private:
  std::vector<std::size_t> shard_hosts_;
  std::map<std::size_t, std::vector<StoreSpec>> specs_;  ///< The stores of each server of this host.
  std::uint32_t stores_ = 0;
  std::uint64_t steps_taken_ = 0;
  std::optional<ServerEndpoints> endpoints_;
  std::unique_ptr<Client> client_;  ///< It is made when it is first needed, which is after the forks.
};

}  // namespace shoal
