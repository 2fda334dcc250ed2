#pragma once

#include <memory>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "cluster/launch.h"
#include "comm/sockets.h"
#include "shoal/context.h"

namespace shoal {

/// What a rank has when all have found rank 0.
struct Meeting {             // NOLINT(bugprone-exception-escape): JSON's destructor allocates
  nlohmann::json greetings;  ///< Of each rank, with the `address` at which it reached rank 0. Null if it is absent.
  std::string secret;        ///< A new one, for this run's other connections.

  // On rank 0.
  std::unique_ptr<ServerSocket> hub;
  std::vector<std::string> senders;  ///< By rank.

  // On the others.
  std::unique_ptr<SocketContext> context;
  std::unique_ptr<ClientSocket> spoke;
};

/// Waits up to `seconds` for all ranks, and then goes ahead if the least number is there. Their greetings must agree in
/// `version` and in each of `settings`. Its messages are JSON objects, so that any two versions understand each other
/// this far.
Meeting meet(const Launch& launch, nlohmann::json greeting, double seconds, const Context& context);

/// On rank 0, after the meeting. If the message greets for a rank that is absent and could join, it is told to wait.
bool greet_latecomer(const Meeting& meeting, const ServerSocket::Message& message);

}  // namespace shoal
