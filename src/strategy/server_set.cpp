#include "strategy/server_set.h"

#include <fmt/format.h>

#include "server/server.h"

namespace shoal {

ServerSet::ServerSet(Kind kind, const Group& group, const Plan& plan, const Access& access) {
  const Hosts& hosts = group.hosts();
  const bool shards = kind == Kind::kShards;
  const std::size_t count = shards ? hosts.workers() : plan.servers;
  std::vector<std::string> names;
  std::vector<std::size_t> homes;
  for (std::size_t server = 0; server < count; ++server) {
    const std::size_t home = homes.emplace_back(shards ? hosts.host_of(server) : server % hosts.count());
    names.push_back(shards               ? fmt::format("the shard of worker {}", hosts.rank_of(server))
                    : hosts.count() == 1 ? fmt::format("server {}", server)
                                         : fmt::format("server {} beside rank {}", server, hosts.leader_of(home)));
    if (home != hosts.self()) continue;
    const Server::Setup setup{server, count, hosts.workers(), plan.max_staleness};
    group.add({.place = shards ? Service::Place::kWorker : Service::Place::kOwnProcess,
               .worker = shards ? server - hosts.own_workers().begin : 0,
               .name = names.back(),
               .run = [this, setup](const std::function<void()>& beat) {
                 ServerSocket socket = stations_->open(setup.index);
                 Server(setup, specs_, socket, beat).run();
               }});
  }
  stations_.emplace(group, names, homes, access);
}

std::uint32_t ServerSet::add(StoreSpec spec) {
  specs_.push_back(std::move(spec));
  return static_cast<std::uint32_t>(specs_.size() - 1);
}

Client& ServerSet::supervisors_client() {
  if (!client_) client_ = stations_->client_for_supervisor();
  return *client_;
}

}  // namespace shoal
