#pragma once

#include <optional>
#include <vector>

#include "server/stations.h"
#include "server/store.h"
#include "strategy/plan.h"

namespace shoal {

/// Servers that run beside a group's lanes, and the stores that each holds a part of. The object must not move.
class ServerSet {
 public:
  /// Parameter servers are processes of their own, dealt to the hosts in turn. A shard's is a thread of its worker.
  enum class Kind { kParameterServers, kShards };

  ServerSet(Kind kind, const Group& group, const Plan& plan, const Access& access);
  ServerSet(const ServerSet&) = delete;
  ServerSet& operator=(const ServerSet&) = delete;

  /// Before the workers start. Returns the store's number.
  std::uint32_t add(StoreSpec spec);
  const StoreSpec& spec(std::uint32_t store) const { return specs_[store]; }

  std::unique_ptr<Client> client_for_lane(std::size_t lane) const { return stations_->client_for_lane(lane); }
  Client& supervisors_client();

 private:
  std::vector<StoreSpec> specs_;
  std::optional<Stations> stations_;
  std::unique_ptr<Client> client_;  ///< Made when it is first needed, which is after the forks.
};

}  // namespace shoal
