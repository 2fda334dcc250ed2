#pragma once

#include "data/source.h"
#include "prepare/passes.h"

namespace shoal {

/// Gives each multi-class label that has no classes yet those that its column holds, sorted. This takes a pass over the
/// source, which all hosts make together. Of a pipe, only the first rows are seen.
void find_classes(const Source& source, Schema& schema, const PassContext& passes);

}  // namespace shoal
