#include "base/cpu.h"

#include <algorithm>
#include <fstream>
#include <string>

#include "base/system.h"

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

namespace shoal {
namespace {

namespace fs = std::filesystem;

/// Returns the quota that is set on one cgroup folder, in version 2's file or version 1's pair of files.
std::optional<int> quota_of(const fs::path& folder) {
  double quota = 0;
  double period = 0;
  if (!(std::ifstream(folder / "cpu.max") >> quota >> period)) {
    std::ifstream(folder / "cpu.cfs_quota_us") >> quota;
    std::ifstream(folder / "cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0) return std::nullopt;
  return static_cast<int>(std::clamp(quota / period, 1.0, 1e6));
}

}  // namespace

std::vector<fs::path> cgroup_folders(const std::string& controller, const fs::path& root) {
  std::vector<fs::path> folders;
  std::ifstream groups(root / "proc/self/cgroup");
  // A line is "id:controllers:path". Version 2 has no controllers.
  for (std::string id, controllers, path;
       std::getline(groups, id, ':') && std::getline(groups, controllers, ':') && std::getline(groups, path);) {
    if (!controllers.empty() && ("," + controllers + ",").find("," + controller + ",") == std::string::npos) continue;
    folders.push_back(root / "sys/fs/cgroup" / (controllers.empty() ? "" : controller));
    for (const fs::path& part : fs::path(path).relative_path()) folders.push_back(folders.back() / part);
  }
  return folders;
}

std::optional<int> cgroup_cores(const fs::path& root) {
  std::optional<int> least;
  for (const fs::path& folder : cgroup_folders("cpu", root)) {
    const std::optional<int> cores = quota_of(folder);
    if (cores && (!least || *cores < *least)) least = cores;
  }
  return least;
}

std::size_t usable_cores() {
  const auto allowed = static_cast<int>(os::allowed_cores().size());
  return static_cast<std::size_t>(std::max(1, std::min(allowed, cgroup_cores().value_or(allowed))));
}

#ifdef __x86_64__
void cpu_relax() { _mm_pause(); }

FlushDenormals::FlushDenormals() : saved_(_mm_getcsr()) {
  constexpr unsigned kFlushResultsAndInputs = 0x8040;
  _mm_setcsr(static_cast<unsigned>(saved_) | kFlushResultsAndInputs);
}

FlushDenormals::~FlushDenormals() { _mm_setcsr(static_cast<unsigned>(saved_)); }
#elif defined(__aarch64__)
// `yield` takes no time on a core without a second thread, and `isb` takes about as long as x86's `pause`.
void cpu_relax() { asm volatile("isb" ::: "memory"); }

FlushDenormals::FlushDenormals() {
  constexpr std::uint64_t kFlushToZero = 1U << 24U;
  asm volatile("mrs %0, fpcr" : "=r"(saved_));
  asm volatile("msr fpcr, %0" : : "r"(saved_ | kFlushToZero) : "memory");
}

FlushDenormals::~FlushDenormals() { asm volatile("msr fpcr, %0" : : "r"(saved_) : "memory"); }
#else
void cpu_relax() {}
FlushDenormals::FlushDenormals() = default;
FlushDenormals::~FlushDenormals() = default;
#endif

}  // namespace shoal
