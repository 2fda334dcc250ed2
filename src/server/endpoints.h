#pragma once

#include <string>
#include <vector>

#include "comm/replica_group.h"
#include "server/client.h"

namespace shoal {

/// This host's network address and the run's secret, which its members need in order to reach each other.
struct NetworkAccess {
  std::string address;  ///< The address at which the other hosts reach this one.
  std::string secret;
};

/// Reserves the listening sockets of a set of servers that is spread over the hosts, and makes clients for them. All
/// hosts make it together, before the workers start. On one host, nothing listens on the network.
class ServerEndpoints {
 public:
  /// Server `i` is called `names[i]`, and runs on `hosts[i]`.
  ServerEndpoints(const ReplicaGroup& group, const std::vector<std::string>& names,
                  const std::vector<std::size_t>& hosts, const NetworkAccess& access);

  /// Opens a server's socket. Call it in the process and on the thread that run the server.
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
