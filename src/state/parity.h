#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "base/file.h"

// The parity of some files is the exclusive or of their bytes, with zeros after the end of the shorter ones. Any one of
// the files is in turn the parity of the others and that result.

namespace shoal {

/// Writes and syncs the first `bytes` bytes of the parity of `sources`. Returns the checksum of what it read of each.
std::vector<std::uint64_t> write_parity(std::span<const fs::path> sources, std::uint64_t bytes, File target);

}  // namespace shoal
