#pragma once

#include <cstdint>
#include <vector>

#include "base/hosts.h"
#include "data/rows.h"

namespace shoal {

/// A checksum of each column of a set of rows: the label, the dense columns and the sparse ones. It follows the values
/// and their order, but not how they were stored or divided among hosts. Checkpoints depend on it.
///
/// All hosts call it, each with its own rows, of which the first is number `first` in the set.
std::vector<std::uint64_t> digest(const Rows& rows, std::uint64_t first, std::size_t threads, const Hosts& hosts);

}  // namespace shoal
