// This file implements base/system.h for Linux.

#include <dlfcn.h>
#include <execinfo.h>
#include <fcntl.h>
#include <fmt/format.h>
#include <link.h>
#include <linux/futex.h>
#include <malloc.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <csignal>
#include <ctime>
#include <fstream>
#include <sstream>
#include <thread>

#include "base/system.h"

namespace shoal::os {
namespace {

/// Returns the fields of a `stat` file of /proc that follow the command's name, which may itself hold spaces.
std::istringstream stat_fields(const std::string& path) {
  std::string line;
  std::getline(std::ifstream(path), line);
  return std::istringstream(line.substr(line.rfind(')') + 1));
}

}  // namespace

void sleep_on(const std::atomic<std::uint32_t>& word, std::uint32_t seen, double seconds) {
  const auto whole = static_cast<std::time_t>(seconds);
  const timespec limit{whole, static_cast<long>((seconds - static_cast<double>(whole)) * 1e9)};
  syscall(SYS_futex, &word, FUTEX_WAIT, seen, &limit, nullptr, 0);
}

void wake_all(const std::atomic<std::uint32_t>& word) {
  syscall(SYS_futex, &word, FUTEX_WAKE, INT_MAX, nullptr, nullptr, 0);
}

void end_with_parent(int parent) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != parent) _exit(1);
}

bool is_any_computing(std::span<const int> threads) {
  return std::ranges::any_of(threads, [](int thread) {
    char state = 0;
    stat_fields(fmt::format("/proc/self/task/{}/stat", thread)) >> state;
    return state == 'R' || state == 'D';
  });
}

double process_age() {
  constexpr int kFieldsBeforeStart = 19;  // They are counted from the end of the command's name.
  std::istringstream fields = stat_fields("/proc/self/stat");
  std::string skipped;
  for (int i = 0; i < kFieldsBeforeStart; ++i) fields >> skipped;
  double ticks = 0;
  timespec uptime{};
  if (!(fields >> ticks) || clock_gettime(CLOCK_BOOTTIME, &uptime) != 0) return 0;
  return static_cast<double>(uptime.tv_sec) + static_cast<double>(uptime.tv_nsec) * 1e-9 -
         ticks / static_cast<double>(sysconf(_SC_CLK_TCK));
}

std::filesystem::path own_binary() {
  Dl_info info{};
  link_map* map = nullptr;
  dladdr1(reinterpret_cast<void*>(&own_binary), &info, reinterpret_cast<void**>(&map), RTLD_DL_LINKMAP);
  std::error_code ignored;
  // The program itself has no name there.
  return std::filesystem::canonical(map != nullptr && map->l_name[0] != '\0' ? map->l_name : "/proc/self/exe", ignored);
}

std::vector<int> allowed_cores() {
  cpu_set_t set;
  std::vector<int> cores;
  const bool known = sched_getaffinity(0, sizeof set, &set) == 0;
  for (int core = 0; core < (known ? CPU_SETSIZE : static_cast<int>(std::thread::hardware_concurrency())); ++core) {
    if (!known || CPU_ISSET(core, &set)) cores.push_back(core);
  }
  return cores;
}

void allow_cores(const std::vector<int>& cores) {
  cpu_set_t set;
  CPU_ZERO(&set);
  for (const int core : cores) CPU_SET(core, &set);
  sched_setaffinity(0, sizeof set, &set);
}

std::uint64_t mapped_pages() {
  std::uint64_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages;
  return pages;
}

void spare_address_space() {
  // Each thread would reserve 64 MiB for a heap of its own.
  mallopt(M_ARENA_MAX, 1);  // NOLINT(concurrency-mt-unsafe): it takes the heap's lock
  // The library loads its unwinder when an exception first passes through it, and aborts if there is no room then. A
  // backtrace loads it now.
  void* frame = nullptr;
  backtrace(&frame, 1);
}

void* grow_mapping(void* old, std::size_t old_bytes, std::size_t bytes) {
  void* data = old != nullptr ? mremap(old, old_bytes, bytes, MREMAP_MAYMOVE)
                              : mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (data == MAP_FAILED) return nullptr;
  madvise(data, bytes, MADV_HUGEPAGE);
  return data;
}

void release_private_pages(void* pages, std::size_t bytes) { madvise(pages, bytes, MADV_DONTNEED); }

void release_shared_pages(void* pages, std::size_t bytes) { madvise(pages, bytes, MADV_REMOVE); }

void drop_resident_pages(const void* pages, std::size_t bytes) {
  madvise(const_cast<void*>(pages), bytes, MADV_DONTNEED);
}

void exclude_from_core_dumps(void* pages, std::size_t bytes) { madvise(pages, bytes, MADV_DONTDUMP); }

bool make_huge_page(void* page, std::size_t bytes) {
  constexpr int kMadvCollapse = 25;  // Linux 6.1. Older kernels refuse it, and small pages stay.
  return madvise(page, bytes, kMadvCollapse) == 0;
}

bool swap_paths(const std::filesystem::path& a, const std::filesystem::path& b) {
  return renameat2(AT_FDCWD, a.c_str(), AT_FDCWD, b.c_str(), RENAME_EXCHANGE) == 0;
}

void read_ahead(int fd, Range bytes) {
  // Linux cuts a longer request short.
  constexpr std::size_t kMost = 128 << 10;
  for (std::size_t at = bytes.begin; at < bytes.end; at += kMost)
    posix_fadvise(fd, static_cast<off_t>(at), static_cast<off_t>(std::min(kMost, bytes.end - at)), POSIX_FADV_WILLNEED);
}

void punch_hole(int fd, Range bytes) {
  fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, static_cast<off_t>(bytes.begin),
            static_cast<off_t>(bytes.size()));
}

std::string machine_identity() {
  std::string boot;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
  std::error_code error;
  const std::string network = std::filesystem::read_symlink("/proc/self/ns/net", error);
  return boot.empty() || error ? "" : boot + network;
}

std::string container_identity() {
  std::error_code ignored;
  return std::filesystem::read_symlink("/proc/self/ns/ipc", ignored);
}

std::string local_socket_path(const std::string& name) { return '\0' + name; }

}  // namespace shoal::os
