#pragma once

#include <memory>

#include "data/schema.h"
#include "model/network.h"

// The built-in models, by name.

namespace shoal {

void check(const ModelOptions& options);

std::shared_ptr<const Network> make_network(const ModelOptions& options, const Schema& schema);

}  // namespace shoal
