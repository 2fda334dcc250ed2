#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "base/range.h"

namespace shoal {

std::size_t page_size();
std::uint64_t physical_memory();

/// Returns the bytes that the machine has free, or fewer under a cgroup's limit or one on address space. `root` is the
/// file system's root.
std::uint64_t available_memory(const std::filesystem::path& root = "/");

/// Returns the bytes that this process may still map, if its address space is limited, as by `ulimit -v`.
std::optional<std::uint64_t> address_space_left();

/// If address space is limited, keeps the C library from wasting it, and from aborting when it runs out.
void adapt_to_address_limit();

/// Returns the sentence, with a leading space, that ends a message about a lack of memory or threads. The sentence
/// names the limit on address space, and is empty if there is none.
std::string address_limit_advice();

/// Returns the message for a `std::bad_alloc`.
inline std::string out_of_memory() { return "out of memory." + address_limit_advice(); }

/// Gives back the huge pages that lie wholly within `bytes` of the memory at `start`. They then read as zeros.
void release_pages(char* start, Range bytes);

/// Reads a size such as "512MB", "2GiB" or "2G", which is the same. Errors name `option`.
std::uint64_t parse_bytes(std::string_view option, std::string_view text);

}  // namespace shoal
