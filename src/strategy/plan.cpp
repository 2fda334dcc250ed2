#include "strategy/plan.h"

#include "base/checks.h"
#include "base/messages.h"
#include "base/report.h"
#include "options/settings.h"
#include "options/table.h"

namespace shoal {
namespace {

bool is_on_servers(std::optional<Strategy> part) { return part == Strategy::kPsSync || part == Strategy::kPsAsync; }

}  // namespace

const std::string& name_of(Strategy strategy) {
  return choices_of("--sparse-strategy")[static_cast<std::size_t>(strategy)];
}

void check(const StrategyOptions& options) {
  check_values(&TrainOptions::strategy, options);
  constexpr int kMostServers = 1024;
  if (options.dense == Strategy::kSharded) {
    throw InputError(
        format_message("{--dense-strategy} must be allreduce, ps-sync or ps-async: only tables can be sharded."));
  }
  if (options.servers) {
    const bool needed = is_on_servers(options.dense) || is_on_servers(options.sparse);
    require_between("--servers", *options.servers, needed ? 1 : 0, kMostServers);
  }
}

std::size_t count_servers(const StrategyOptions& options, std::size_t hosts) {
  const bool takes_tables = !options.sparse && options.servers > 0;
  if (!is_on_servers(options.dense) && !is_on_servers(options.sparse) && !takes_tables) return 0;
  return options.servers ? static_cast<std::size_t>(*options.servers) : hosts;
}

StrategyPlan::StrategyPlan(const StrategyOptions& options, const Hosts& hosts, bool can_move_tables)
    : dense(options.dense.value_or(Strategy::kAllReduce)) {
  // Copies of a table exchange all hosts' gradients. Shards exchange only those of their own rows, but in both
  // directions.
  constexpr std::size_t kMostTableCopies = 3;
  if (options.sparse) {
    sparse = *options.sparse;
  } else if (options.servers > 0 && !is_on_servers(dense)) {
    sparse = Strategy::kPsSync;
  } else if (can_move_tables && hosts.count() > kMostTableCopies) {
    sparse = Strategy::kSharded;
  }
  servers = count_servers(options, hosts.count());

  // When all goes well, a fully asynchronous worker misses about two updates of each other worker.
  constexpr std::uint64_t kUsualStaleness = 4;
  const std::uint64_t usual = is_fully_async() ? kUsualStaleness * hosts.workers() : kUsualStaleness;
  if (has_async_part())
    max_staleness = options.max_staleness ? static_cast<std::uint64_t>(*options.max_staleness) : usual;
}

StrategyPlan StrategyPlan::for_devices(const Hosts& hosts) {
  StrategyPlan plan;
  if (hosts.count() > 1) plan.sparse = Strategy::kSharded;
  plan.is_on_devices = true;
  return plan;
}

void StrategyPlan::announce(const StrategyOptions& options, const Context& context) const {
  inform(context,
         fmt::format("strategy {} for layers, {} for tables{}{}", name_of(dense), name_of(reported_sparse()),
                     servers > 0 ? ", on " + counted(servers, "server") : "",
                     has_async_part() ? fmt::format(", at most {} stale", counted(max_staleness, "step")) : ""));
  if (options.servers > 0 && servers == 0)
    warn(context, format_message("no part of the model is on servers, so {--servers} has no effect."));
  if (options.max_staleness && !has_async_part())
    warn(context, format_message("no part of the model is asynchronous, so {--max-staleness} has no effect."));
}

}  // namespace shoal
