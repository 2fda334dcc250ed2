#pragma once

#include <cstdint>
#include <span>

#include "base/hosts.h"
#include "data/rows.h"
#include "shoal/context.h"

namespace shoal {

/// Replaces each key that occurs fewer than `min_count` times in its column, on all hosts together, with that column's
/// unknown key.
void merge_rare_ids(Rows& rows, std::span<const std::uint64_t> unknown_keys, std::uint32_t min_count,
                    std::size_t threads, const Context& context, const Hosts& hosts = Hosts());

}  // namespace shoal
