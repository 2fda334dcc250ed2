#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "prepare/host_rows.h"

// A fixed sample is the start of one random order of the rows, which depends on their number alone. So it is the same
// for any seed and any number of hosts, and a larger sample includes a smaller one.

namespace shoal {

/// Returns the numbers of the rows that have these `positions` in the order of `total` rows, as far as there are any.
std::vector<std::uint64_t> sampled_rows(std::uint64_t total, Range positions);

/// Calls `visit` with pieces of those `sampled_rows` that this host has.
void visit_sample(const HostRows& rows, Range positions, const PassContext& passes,
                  const std::function<void(const Rows& piece)>& visit);

}  // namespace shoal
