#pragma once

#include <vector>

#include "prepare/host_rows.h"

// A model that was trained on a single weekday has learned much of its bias in that weekday's embedding, which the next
// day's rows then lack. So a part of a time is used only once training rows have covered it.

namespace shoal {

/// Clears `Column::is_unused` for the parts that the training rows cover, and names the others in a note. All hosts
/// call it together, and start from the first host's marks.
void settle_time_parts(const HostRows& train, Schema& schema, const PassContext& passes);

/// Gives all times one key in each of these fields: that of unseen ids, which exports need no special case for. A
/// missing time stays missing.
void hide_time_parts(Rows& rows, const std::vector<Field>& parts);

}  // namespace shoal
