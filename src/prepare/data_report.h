#pragma once

#include "data/source.h"
#include "shoal/results.h"

namespace shoal {

struct Joins;

/// Reads all of `source`, and gives exact figures for each column, after any `joins`.
DataReport describe(const Source& source, const Schema& schema, const Joins* joins, std::size_t threads,
                    const Context& context);

}  // namespace shoal
