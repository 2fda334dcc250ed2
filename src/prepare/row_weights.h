#pragma once

#include "data/source.h"
#include "prepare/passes.h"

// These functions handle the sample weights, which say how much each row counts.

namespace shoal {

/// Returns whether `schema` has a weight column and `source`, whose rows are to be measured, has it too. If only the
/// schema has one, a note says that each row counts once.
bool has_weights(const Source& source, const Schema& schema, const Context& context);

/// Divides the weights by their mean over all hosts' rows, so that their scale has no effect. It returns false, and
/// changes nothing, if there are weights and all are 0.
bool normalize_weights(RowStore& rows, const PassContext& passes);

}  // namespace shoal
