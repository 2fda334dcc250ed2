#pragma once

#include <cstdint>
#include <functional>

#include "prepare/step.h"

// A fixed sample is the start of one random order of the rows, which depends on their number alone. So it is the same
// for any seed and any number of hosts, and a larger sample includes a smaller one.

namespace shoal {

/// Preprocessing is fitted on the rows that have these positions in that order.
constexpr Range kFixedSample{0, 1U << 16U};

/// Calls `visit` with pieces of this host's rows that have these `positions` in the order, as far as there are any.
void visit_sample(const HostRows& rows, Range positions, const PassContext& passes, const RowTransform& visit);
/// Does the same for `kFixedSample`, once the rows are dealt to the hosts.
void visit_sample(const FitData& fitting, const RowTransform& visit);

}  // namespace shoal
