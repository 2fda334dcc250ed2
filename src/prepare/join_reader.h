#pragma once

#include <vector>

#include "data/joined_source.h"
#include "prepare/joins.h"
#include "prepare/passes.h"

namespace shoal {

/// Reads all of a table with this `header`, and encodes the `columns` of `schema`, given by their places, as that
/// schema does. The text of the ids is added to `ids`, if that is set. Throws if two rows have the same key. All hosts
/// call it.
JoinedTable read_joined_table(const JoinSource& source, const std::vector<std::string>& header, const Schema& schema,
                              const std::vector<std::size_t>& columns, Dictionary* ids, const PassContext& passes);

}  // namespace shoal
