#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/hosts.h"
#include "server/protocol.h"
#include "shoal/context.h"
#include "shoal/options.h"

namespace shoal {

const std::string& name_of(Strategy strategy);

void check(const StrategyOptions& options);

std::size_t count_servers(const StrategyOptions& options, std::size_t hosts);
inline std::size_t host_of_server(std::size_t server, std::size_t hosts) { return server % hosts; }

/// How a run keeps its model in step, with nothing left unset.
struct Plan {
  Plan() = default;
  /// `can_move_tables` is false where tables should leave the workers only if the user asks for it.
  Plan(const StrategyOptions& options, const Hosts& hosts, bool can_move_tables);

  /// Workers claim whole batches, and wait for no other.
  bool is_free() const { return dense == Strategy::kPsAsync && sparse == Strategy::kPsAsync; }
  bool has_async_part() const { return dense == Strategy::kPsAsync || sparse == Strategy::kPsAsync; }
  /// Whether workers send requests for some part, to servers or to each other.
  bool makes_requests() const { return dense != Strategy::kAllReduce || sparse != Strategy::kAllReduce; }
  Consistency consistency_of(Strategy part) const {
    return part != Strategy::kPsAsync ? Consistency::kSync
           : is_free()                ? Consistency::kAsync
                                      : Consistency::kBoundedStaleness;
  }

  /// Prints it, and warns of options that it leaves without effect.
  void announce(const StrategyOptions& options, const Context& context) const;

  Strategy dense = Strategy::kAllReduce;
  Strategy sparse = Strategy::kAllReduce;
  std::size_t servers = 0;
  std::uint64_t max_staleness = 0;
};

}  // namespace shoal
