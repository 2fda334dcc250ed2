#pragma once

#include <string>
#include <vector>

#include "state/snapshot.h"

namespace shoal {

/// The way to the other hosts, for one thread.
struct RowTransport {
  std::size_t hosts = 1;
  /// As `Hosts::all_to_all`.
  std::function<std::vector<std::string>(const std::vector<std::string_view>&)> all_to_all;
};

/// Moves a table's rows between the hosts, which all call it. Each sends those that it has, and `use` gets those that
/// arrive. Of the `shard_hosts`, a key goes to the one of its shard, or to all hosts if there are none.
void reshard(const SavedTable& table, ReadMode read_mode, std::span<const std::size_t> shard_hosts,
             const RowTransport& transport, const PageSink& use, std::uint32_t mask = Sharding::kAllBits);

}  // namespace shoal
