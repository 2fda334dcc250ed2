#pragma once

#include <string>
#include <vector>

#include "state/snapshot.h"

namespace shoal {

/// Carries table rows between hosts while they are resharded. One thread at a time may use it.
struct RowTransport {
  std::size_t hosts = 1;
  /// Works as `Hosts::all_to_all` does. It may be empty on one host.
  std::function<std::vector<std::string>(const std::vector<std::string_view>&)> all_to_all;
};

/// Moves a table's rows between the hosts, which must all call it. Each host sends the rows that it has, and passes
/// those that arrive to `use`. `shard_hosts` gives the host of each shard. If it is empty, every host gets every row.
void reshard(const SavedTable& table, ReadMode read_mode, std::span<const std::size_t> shard_hosts,
             const RowTransport& transport, const PageSink& use, std::uint32_t mask = Sharding::kAllBits);

}  // namespace shoal
