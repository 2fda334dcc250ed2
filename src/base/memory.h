#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

#include "base/range.h"

namespace shoal {

/// The bytes that the machine has free, or fewer under a cgroup's limit. `root` is the file system's root.
std::uint64_t available_memory(const std::filesystem::path& root = "/");

/// Gives back the huge pages that lie wholly within `bytes` of the memory at `start`. They then read as zeros.
void release_pages(char* start, Range bytes);

/// Reads a size such as "512MB", "2GiB" or "2G", which is the same. Errors name `option`.
std::uint64_t parse_bytes(std::string_view option, std::string_view text);

}  // namespace shoal
