#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "prepare/host_rows.h"

namespace shoal {

/// Holds a checksum for each column that is read. A checksum follows the values and their order, but not how they were
/// stored or divided among hosts. Checkpoints depend on it.
using Digest = std::map<std::string, std::uint64_t>;

/// Adds a set of rows that follows `rows_before` others. All hosts call it.
void add_to_digest(const HostRows& host_rows, std::uint64_t rows_before, const Schema& schema,
                   const PassContext& passes, Digest& digest);

}  // namespace shoal
