#pragma once

#include <memory>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "cluster/launch.h"
#include "comm/sockets.h"
#include "shoal/context.h"

namespace shoal {

/// What a rank has once all ranks have found rank 0: the request with which each joined, a secret, and the open socket.
struct Rendezvous {  // NOLINT(bugprone-exception-escape): JSON's destructor allocates
  /// Each rank's request, with the `address` at which it reached rank 0, or null if the rank is absent.
  nlohmann::json join_requests;
  std::string secret;  ///< A new secret, for this run's other connections.

  // Only rank 0 has these.
  std::unique_ptr<ServerSocket> server;
  std::vector<std::string> senders;  ///< The name of each rank's socket.

  // Only the other ranks have these.
  std::unique_ptr<SocketContext> context;
  std::unique_ptr<ClientSocket> client;
};

/// Waits up to `seconds` for all ranks, and then goes ahead if the least number has joined. Their requests must agree
/// in `version` and in each of `settings`. The messages are JSON objects, so that any two versions of Shoal understand
/// each other this far.
Rendezvous join_rendezvous(const Launch& launch, nlohmann::json join_request, double seconds, const Context& context);

/// Handles a message that reaches rank 0 after the rendezvous. If it comes from an absent rank that could join, tells
/// that rank to wait and returns true.
bool answer_late_joiner(const Rendezvous& rendezvous, const ServerSocket::Message& message);

}  // namespace shoal
