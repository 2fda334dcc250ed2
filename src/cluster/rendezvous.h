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
struct Meeting {
  nlohmann::json greetings;  ///< Of each rank, with the `address` at which it reached rank 0.
  std::string secret;        ///< A new one, for this run's other connections.

  // On rank 0.
  std::unique_ptr<ServerSocket> hub;
  std::vector<std::string> senders;  ///< By rank.

  // On the others.
  std::unique_ptr<SocketContext> context;
  std::unique_ptr<ClientSocket> spoke;
};

/// Waits up to `seconds` for all ranks. Their greetings must agree in `version` and in each of `settings`. Its messages
/// are JSON objects, so that any two versions understand each other this far.
Meeting meet(const Launch& launch, nlohmann::json greeting, double seconds, const Context& context);

}  // namespace shoal
