#pragma once

#include "data/source.h"
#include "shoal/results.h"

namespace shoal {

/// Reads all of `source`, and gives exact figures for each column.
DataReport describe(const Source& source, const Schema& schema, std::size_t threads, const Context& context);

}  // namespace shoal
