// This file implements base/system.h for systems other than Linux, such as macOS.

#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstring>
#include <ctime>
#include <numeric>
#include <sstream>
#include <thread>

#include "base/clock.h"
#include "base/network.h"
#include "base/system.h"

namespace shoal::os {
namespace {

const double loaded_at = now();

double seconds_of(clockid_t clock) {
  timespec time{};
  clock_gettime(clock, &time);
  return static_cast<double>(time.tv_sec) + static_cast<double>(time.tv_nsec) * 1e-9;
}

std::filesystem::path find_own_binary() {
  Dl_info info{};
  dladdr(reinterpret_cast<void*>(&own_binary), &info);
  std::filesystem::path path = info.dli_fname != nullptr ? info.dli_fname : "";
  // A program may be known only by the name that started it.
  const char* folders = std::getenv("PATH");  // NOLINT(concurrency-mt-unsafe): it only reads
  std::istringstream rest(folders != nullptr ? folders : "");
  for (std::string folder; !path.has_parent_path() && std::getline(rest, folder, ':');) {
    if (access((folder / path).c_str(), X_OK) == 0) path = folder / path;
  }
  std::error_code ignored;
  return std::filesystem::canonical(path, ignored);
}

}  // namespace

// POSIX's own ways to wait across processes all hold a lock or a count, which a killed process would leave wrong.
void sleep_on(const std::atomic<std::uint32_t>& word, std::uint32_t seen, double seconds) {
  constexpr double kShortestSleep = 20e-6;
  constexpr double kLongestSleep = 2e-3;
  // A long wait looks less often, so that the delay stays a small share of it.
  for (const double began_at = now(); word == seen && now() < began_at + seconds;) {
    const double sleep = std::clamp((now() - began_at) / 8, kShortestSleep, kLongestSleep);
    std::this_thread::sleep_for(std::chrono::duration<double>(sleep));
  }
}

void wake_all(const std::atomic<std::uint32_t>& /*word*/) {}

void end_with_parent(int parent) {
  // The system continues a suspended process if its process group loses its last parent outside the group.
  setpgid(0, 0);
  // A terminal may suspend a group that is not in its foreground when that prints.
  std::signal(SIGTTOU, SIG_IGN);
  std::thread([parent] {
    while (getppid() == parent) std::this_thread::sleep_for(std::chrono::milliseconds(50));
    _exit(1);
  }).detach();
}

// POSIX tells only the time of all threads together, so any other thread that computes counts.
bool is_any_computing(std::span<const int> threads) {
  if (threads.empty()) return false;
  // The kernel may add up a running thread's time only at each tick.
  constexpr double kSeconds = 0.012;
  const auto of_others = [] { return seconds_of(CLOCK_PROCESS_CPUTIME_ID) - seconds_of(CLOCK_THREAD_CPUTIME_ID); };
  const double before = of_others();
  std::this_thread::sleep_for(std::chrono::duration<double>(kSeconds));
  return of_others() - before > kSeconds / 10;
}

double process_age() { return now() - loaded_at; }

std::filesystem::path own_binary() {
  static const std::filesystem::path path = find_own_binary();
  return path;
}

std::vector<int> allowed_cores() {
  std::vector<int> cores(std::thread::hardware_concurrency());
  std::iota(cores.begin(), cores.end(), 0);
  return cores;
}

void allow_cores(const std::vector<int>& /*cores*/) {}

std::uint64_t mapped_pages() { return 0; }

void spare_address_space() {}

void* grow_mapping(void* old, std::size_t old_bytes, std::size_t bytes) {
  auto* data = static_cast<char*>(mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  if (data == MAP_FAILED) return nullptr;
  // The old pages go as the new ones fill, so the contents are never in memory twice.
  constexpr std::size_t kPieceBytes = 2U << 20U;
  for (std::size_t at = 0; at < old_bytes; at += kPieceBytes) {
    const std::size_t size = std::min(kPieceBytes, old_bytes - at);
    std::memcpy(data + at, static_cast<char*>(old) + at, size);
    munmap(static_cast<char*>(old) + at, size);
  }
  return data;
}

void release_private_pages(void* pages, std::size_t bytes) {
  static_cast<void>(mmap(pages, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0));
}

void release_shared_pages(void* pages, std::size_t bytes) { posix_madvise(pages, bytes, POSIX_MADV_DONTNEED); }

void drop_resident_pages(const void* pages, std::size_t bytes) {
  posix_madvise(const_cast<void*>(pages), bytes, POSIX_MADV_DONTNEED);
}

void exclude_from_core_dumps(void* /*pages*/, std::size_t /*bytes*/) {}

bool make_huge_page(void* /*page*/, std::size_t /*bytes*/) { return false; }

bool swap_paths(const std::filesystem::path& /*a*/, const std::filesystem::path& /*b*/) { return false; }

void read_ahead(int /*fd*/, Range /*bytes*/) {}

void punch_hole(int /*fd*/, Range /*bytes*/) {}

std::string machine_identity() {
  std::array<char, 256> name{};
  if (gethostname(name.data(), name.size() - 1) != 0) return "";
  std::string identity = name.data();
  for (const auto& [address, interface] : own_addresses()) identity += " " + address;
  return identity;
}

std::string container_identity() { return ""; }

// The path has room for only about a hundred bytes, which TMPDIR may use up.
std::string local_socket_path(const std::string& name) { return "/tmp/" + name; }

}  // namespace shoal::os
