#pragma once

#include <memory>

#include "model/network.h"

// The built-in models, by name.

namespace shoal {

void check(const ModelOptions& options);

std::shared_ptr<const Network> make_network(const ModelOptions& options, std::size_t dense_columns,
                                            std::size_t sparse_columns);

}  // namespace shoal
