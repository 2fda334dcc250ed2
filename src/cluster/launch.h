#pragma once

#include <functional>
#include <optional>
#include <string>

namespace shoal {

/// What torchrun, Slurm or another launcher has told this process through its environment.
struct Launch {
  /// Gives a variable's value, or null.
  using Environment = std::function<const char*(const char*)>;

  /// Unset unless the process is one of several ranks. Throws if a variable is wrong or missing.
  static std::optional<Launch> from(const Environment& environment);
  static std::optional<Launch> of_this_process();

  int rank = 0;
  int world_size = 1;
  int least_size = 1;  ///< The ranks with which a run goes ahead when the others do not come in time.
  std::string master;  ///< The name or the address of rank 0's host.
  int port = 0;
  std::string secret;
};

}  // namespace shoal
