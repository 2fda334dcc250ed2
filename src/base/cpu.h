#pragma once

#include <filesystem>
#include <optional>
#include <vector>

namespace shoal {

/// The cores that this process may use: those of its affinity mask, or fewer under a cgroup's quota.
std::size_t usable_cores();

/// The numbers of the cores on which this thread may run.
std::vector<int> allowed_cores();
/// Sets them, for this thread and all that it starts. The system may grant fewer.
void allow_cores(const std::vector<int>& cores);

/// The folders of this process's cgroup for a controller, and of those above it.
std::vector<std::filesystem::path> cgroup_folders(const std::string& controller, const std::filesystem::path& root);

/// The tightest CPU quota on this process, in whole cores and at least 1. `root` is the file system's root.
std::optional<int> cgroup_cores(const std::filesystem::path& root = "/");

/// Tells the core that this thread is in a spin loop.
void cpu_relax();

/// While it lives, this thread treats denormal floats as zero. Optimizer moments decay into that range,
/// where some CPUs are a hundred times slower.
class FlushDenormals {
 public:
  FlushDenormals();
  FlushDenormals(const FlushDenormals&) = delete;
  FlushDenormals& operator=(const FlushDenormals&) = delete;
  ~FlushDenormals();

 private:
  [[maybe_unused]] unsigned saved_ = 0;
};

}  // namespace shoal
