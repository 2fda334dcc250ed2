#include "strategy/server_set.h"

#include <fmt/format.h>

#include "server/server.h"

namespace shoal {

ServerSet::ServerSet(Kind kind, const ReplicaGroup& group, const StrategyPlan& plan, const NetworkAccess& access) {
  const Hosts& hosts = group.hosts();
  const bool shards = kind == Kind::kShards;
  const std::size_t count = shards ? hosts.workers() : plan.servers;
  std::vector<std::string> names;
  for (std::size_t server = 0; server < count; ++server) {
    const std::size_t host =
        shard_hosts_.emplace_back(shards ? hosts.host_of(server) : host_of_server(server, hosts.count()));
    names.push_back(shards               ? fmt::format("the shard of worker {}", hosts.rank_of(server))
                    : hosts.count() == 1 ? fmt::format("server {}", server)
                                         : fmt::format("server {} beside rank {}", server, hosts.leader_of(host)));
    if (host != hosts.self()) continue;
    specs_[server];
    const Server::Setup setup{server, count, hosts.workers(), plan.max_staleness};
    group.add({.place = shards ? Service::Place::kWorker : Service::Place::kOwnProcess,
               .worker = shards ? server - hosts.own_workers().begin : 0,
               .name = names.back(),
               .run = [this, setup](const std::function<void()>& heartbeat) {
                 ServerSocket socket = endpoints_->open(setup.index);
                 Server::Setup resumed = setup;
                 resumed.steps_taken = steps_taken_;
                 Server(resumed, specs_.at(setup.index), socket, heartbeat).run();
               }});
  }
  endpoints_.emplace(group, names, shard_hosts_, access);
}

std::uint32_t ServerSet::add(const std::function<StoreSpec(std::size_t server)>& make) {
  for (auto& [server, specs] : specs_) specs.push_back(make(server));
  return stores_++;
}

Client& ServerSet::supervisors_client() {
  if (!client_) client_ = endpoints_->client_for_supervisor();
  return *client_;
}

}  // namespace shoal
