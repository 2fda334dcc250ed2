#pragma once

#include "data/schema.h"
#include "model/network.h"

namespace shoal {

enum class Pooling : std::uint8_t { kMean, kSum, kMax };

/// Wraps `inner` so that it gets one table row for each field, pooled from the rows of the field's ids.
std::shared_ptr<const Network> with_pooling(std::shared_ptr<const Network> inner, std::vector<Field> fields,
                                            Pooling pooling);

}  // namespace shoal
