#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <vector>

namespace shoal {

/// Returns the number of cores that this process may use: those of its affinity mask, or fewer under a cgroup's quota.
std::size_t usable_cores();

/// Returns the folders of this process's cgroup for a controller, and of the cgroups above it.
std::vector<std::filesystem::path> cgroup_folders(const std::string& controller, const std::filesystem::path& root);

/// Returns the tightest CPU quota on this process, in whole cores and at least 1. `root` is the file system's root.
std::optional<int> cgroup_cores(const std::filesystem::path& root = "/");

/// Tells the core that this thread is in a spin loop.
void cpu_relax();

/// Makes the calling thread treat denormal floats as zero until the end of the scope. Optimizer moments decay into that
/// range, where some CPUs are a hundred times slower.
class FlushDenormals {
 public:
  FlushDenormals();
  FlushDenormals(const FlushDenormals&) = delete;
  FlushDenormals& operator=(const FlushDenormals&) = delete;
  ~FlushDenormals();

 private:
  [[maybe_unused]] std::uint64_t saved_ = 0;
};

}  // namespace shoal
