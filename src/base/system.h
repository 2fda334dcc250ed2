#pragma once

#include <atomic>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include "base/range.h"

// These functions are all that Shoal asks of the system beyond POSIX. The build takes them from base/linux.cpp, or from
// base/posix.cpp, which does what it can without Linux. docs/reference/platforms.md says what a user sees of the
// difference.

namespace shoal::os {

/// Sleeps while `word` is `seen`, for `seconds` at most. The word may lie in memory that processes share. The call may
/// return early.
void sleep_on(const std::atomic<std::uint32_t>& word, std::uint32_t seen, double seconds);
/// Wakes all that sleep on `word`, which has changed.
void wake_all(const std::atomic<std::uint32_t>& word);

/// Has this newly forked process killed when its `parent` ends.
void end_with_parent(int parent);
/// Returns whether any of the `threads` of this process is computing. They are given by the kernel's ids.
bool is_any_computing(std::span<const int> threads);
/// Returns the seconds since this process started. The result is up to one clock tick too high.
double process_age();
/// Returns the file of the program or library that holds this code.
std::filesystem::path own_binary();

/// Returns the numbers of the cores on which this thread may run.
std::vector<int> allowed_cores();
/// Sets the cores on which this thread, and all that it starts, may run. The system may grant fewer.
void allow_cores(const std::vector<int>& cores);

/// Returns how many pages of addresses this process has mapped, or 0 if that cannot be told.
std::uint64_t mapped_pages();
/// Keeps the C library from wasting address space, and from aborting when that runs out.
void spare_address_space();
/// Maps `bytes` of private memory that start with the contents of the mapping `old`, if there is one, and take its
/// place. Returns null if memory has run out.
void* grow_mapping(void* old, std::size_t old_bytes, std::size_t bytes);
/// Gives whole pages of private memory back to the system. They then read as zeros.
void release_private_pages(void* pages, std::size_t bytes);
/// Gives whole pages of shared memory back to the system, if it can take them. Their contents are then undefined.
void release_shared_pages(void* pages, std::size_t bytes);
/// Takes mapped pages of a file or of shared memory out of this process's resident set. Their contents stay.
void drop_resident_pages(const void* pages, std::size_t bytes);
void exclude_from_core_dumps(void* pages, std::size_t bytes);
/// Asks for a huge page in place of some shared memory that is in use. Returns false if there is none to be had.
bool make_huge_page(void* page, std::size_t bytes);

/// Swaps two paths in one step, or returns false.
bool swap_paths(const std::filesystem::path& a, const std::filesystem::path& b);
/// Asks the system to read `bytes` of a file into its cache in the background.
void read_ahead(int fd, Range bytes);
/// Frees the disk space of `bytes` of a file, where the file system can punch holes.
void punch_hole(int fd, Range bytes);

/// Returns a text that is equal for processes that share a kernel and a network. It is empty if that cannot be told.
std::string machine_identity();
/// Returns a text that is equal for those processes of a machine that may share memory.
std::string container_identity();
/// Returns the address for a Unix socket called `name`. One that starts with a zero byte is in no file system.
std::string local_socket_path(const std::string& name);

}  // namespace shoal::os
