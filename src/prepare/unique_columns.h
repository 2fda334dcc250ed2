#pragma once

#include <vector>

#include "prepare/host_rows.h"

// A column of ids that never come again, such as the id of the row, would only fill the table and teach nothing.

namespace shoal {

/// A few repeats, as of rows that were logged twice, make no difference.
bool is_unique(std::uint64_t distinct, std::uint64_t ids);

/// Those of the columns that may be unique which are. Of many rows, it looks at the ids whose hash falls in one part.
std::vector<std::size_t> find_unique_columns(const HostRows& host_rows, const Schema& schema,
                                             const PassContext& passes);

/// Makes those columns ignored and says so, unless there is no other feature.
void leave_out(const std::vector<std::size_t>& columns, Schema& schema, const Context& context);

/// Takes the keys of the fields that `narrower` lacks out of rows of the schema `wider`.
RowTransform narrowing(const Schema& wider, const Schema& narrower);

}  // namespace shoal
