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

/// The distribution strategy of a run, with all defaults resolved: how its dense parameters and its embedding tables
/// are kept in step, and on how many servers.
struct StrategyPlan {
  StrategyPlan() = default;
  /// Resolves the options. `can_move_tables` is false where tables should leave the workers only if the user asks for
  /// it.
  StrategyPlan(const StrategyOptions& options, const Hosts& hosts, bool can_move_tables);
  /// Returns the plan for workers that train on GPUs, which always shard their tables. It then says how the hosts keep
  /// their copy of the model: one host has all rows in one table, and several have the shards of their workers.
  static StrategyPlan for_devices(const Hosts& hosts);

  /// Returns the strategy of the tables as the user sees it.
  Strategy reported_sparse() const { return is_on_devices ? Strategy::kSharded : sparse; }

  /// Returns whether workers claim whole batches, and wait for no other worker.
  bool is_fully_async() const { return dense == Strategy::kPsAsync && sparse == Strategy::kPsAsync; }
  bool has_async_part() const { return dense == Strategy::kPsAsync || sparse == Strategy::kPsAsync; }
  /// Returns whether workers send requests for some part, to servers or to each other.
  bool makes_requests() const { return dense != Strategy::kAllReduce || sparse != Strategy::kAllReduce; }
  Consistency consistency_of(Strategy part) const {
    return part != Strategy::kPsAsync ? Consistency::kSync
           : is_fully_async()         ? Consistency::kAsync
                                      : Consistency::kBoundedStaleness;
  }

  /// Logs the plan, and warns of options that it leaves without effect.
  void announce(const StrategyOptions& options, const Context& context) const;

  Strategy dense = Strategy::kAllReduce;
  Strategy sparse = Strategy::kAllReduce;
  std::size_t servers = 0;
  std::uint64_t max_staleness = 0;
  bool is_on_devices = false;
};

}  // namespace shoal
