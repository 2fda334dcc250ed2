#pragma once

#include <cstdint>
#include <span>

#include "data/rows.h"
#include "shoal/context.h"

namespace shoal {

/// Replaces each key that occurs fewer than `min_count` times in its column with that column's unknown key.
void merge_rare_ids(Rows& rows, std::span<const std::uint64_t> unknown_keys, std::uint32_t min_count,
                    std::size_t threads, const Context& context);

}  // namespace shoal
