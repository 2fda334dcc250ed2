#pragma once

#include "base/hosts.h"
#include "state/snapshot.h"

namespace shoal {

/// Moves a table's rows between the hosts, which must all call it. Each host sends the rows that it has, and passes
/// those that arrive to `use`. `shard_hosts` gives the host of each shard. If it is empty, every host gets every row.
void reshard(const SavedTable& table, ReadMode read_mode, std::span<const std::size_t> shard_hosts, const Hosts& hosts,
             const PageSink& use, std::uint32_t mask);

}  // namespace shoal
