#pragma once

#include <string>
#include <vector>

#include "comm/replica_group.h"
#include "server/client.h"

namespace shoal {

/// What a run's members need to reach each other.
struct NetworkAccess {
  std::string address;  ///< This host's, as the others reach it.
  std::string secret;
};

/// The sockets of a set of servers that is spread over the hosts, and the way to each from here. Make it on all hosts,
/// before the workers start. On one host, nothing listens on the network.
class ServerEndpoints {
 public:
  /// Server `i` is called `names[i]`, and runs on `hosts[i]`.
  ServerEndpoints(const ReplicaGroup& group, const std::vector<std::string>& names,
                  const std::vector<std::size_t>& hosts, const NetworkAccess& access);

  /// Opens a server's socket, where it runs.
  ServerSocket open(std::size_t server) const;
  std::unique_ptr<Client> client_for_replica(std::size_t replica) const;
  std::unique_ptr<Client> client_for_supervisor() const;

 private:
  const ReplicaGroup& group_;
  Secret secret_;
  std::vector<std::vector<Listener>> listeners_;
  std::vector<ServerAddress> addresses_;
};

}  // namespace shoal
