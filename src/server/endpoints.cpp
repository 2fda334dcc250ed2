#include "server/endpoints.h"

#include "server/server.h"

namespace shoal {

ServerEndpoints::ServerEndpoints(const ReplicaGroup& group, const std::vector<std::string>& names,
                                 const std::vector<std::size_t>& hosts, const NetworkAccess& access)
    : group_(group), secret_(access.secret), listeners_(names.size()) {
  const Hosts& all = group.hosts();
  Writer own;
  for (std::size_t server = 0; server < names.size(); ++server) {
    if (hosts[server] != all.self()) continue;
    listeners_[server].push_back(Listener::local());
    if (all.count() > 1) listeners_[server].push_back(Listener::tcp(access.address, 0));
    own.put_array(listeners_[server].back().endpoint());
  }
  const std::vector<std::string> endpoints = all.all_gather(own.bytes());
  std::vector<Reader> readers(endpoints.begin(), endpoints.end());
  for (std::size_t server = 0; server < names.size(); ++server) {
    const std::string endpoint(readers[hosts[server]].text());
    addresses_.push_back({names[server], hosts[server] == all.self() ? listeners_[server][0].endpoint() : endpoint});
  }
}

ServerSocket ServerEndpoints::open(std::size_t server) const { return {secret_, listeners_[server], Server::kQueue}; }

std::unique_ptr<Client> ServerEndpoints::client_for_replica(std::size_t replica) const {
  return std::make_unique<Client>(addresses_, secret_, group_.number_of(replica),
                                  [this, replica](const char* awaited) { group_.idle(replica, awaited); });
}

std::unique_ptr<Client> ServerEndpoints::client_for_supervisor() const {
  return std::make_unique<Client>(addresses_, secret_, 0, [this](const char* /*awaited*/) { group_.supervise(); });
}

}  // namespace shoal
