#pragma once

#include <vector>

#include "prepare/host_rows.h"

// A column of ids that never come again, such as the id of the row, would only fill the table and teach nothing.

namespace shoal {

/// Returns whether `ids` values, of which `distinct` differ, are all but unique. A few repeats, as of rows that were
/// logged twice, make no difference.
bool is_unique(std::uint64_t distinct, std::uint64_t ids);

/// Returns the columns that are unique, among those whose first rows were. If there are many rows, it looks only at the
/// ids whose hash falls in one part.
std::vector<std::size_t> find_unique_columns(const HostRows& host_rows, const Schema& schema,
                                             const PassContext& passes);

/// Makes those columns ignored and says so, unless there is no other feature.
void leave_out(const std::vector<std::size_t>& columns, Schema& schema, const Context& context);

/// Returns a transform that takes the keys of the fields that `narrower` lacks out of rows of the schema `wider`.
RowTransform narrowing(const Schema& wider, const Schema& narrower);

}  // namespace shoal
