#pragma once

#include "data/schema.h"
#include "model/network.h"

namespace shoal {

/// `inner` gets one table row for each field: the mean of those of its ids.
std::shared_ptr<const Network> with_pooling(std::shared_ptr<const Network> inner, std::vector<Field> fields);

}  // namespace shoal
