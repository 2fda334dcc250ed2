#pragma once

#include "prepare/target_statistics.h"

// These functions say how a warm start goes on from the `earlier` statistics, which are those of its model.

namespace shoal {

/// Gives statistics that are not counted yet what the model's weights have learned to expect: its priors and buckets.
/// They also sketch the same columns, if `schema` has them.
void start_from(const TargetStatistics& earlier, const Schema& schema, TargetStatistics& statistics);

/// Returns whether the rows that `sketch` stands for may be added to the earlier totals, and says why. A row that those
/// have counted already would find its own label there.
bool may_add_to(const TargetStatistics& earlier, const RowSketch& sketch, const Context& context);

/// Gives counted statistics the earlier scaling and, if their totals `include_earlier` ones, the earlier rows.
void finish_from(const TargetStatistics& earlier, bool include_earlier, TargetStatistics& statistics);

}  // namespace shoal
