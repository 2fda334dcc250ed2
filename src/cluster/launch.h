#pragma once

#include <functional>
#include <optional>
#include <string>

namespace shoal {

/// This process's rank and the way to rank 0, as torchrun, Slurm or another launcher gives them in the environment.
struct Launch {
  /// Returns a variable's value, or null.
  using Environment = std::function<const char*(const char*)>;

  /// Returns nothing unless the process is one of several ranks. It throws if a variable is wrong or missing.
  static std::optional<Launch> from(const Environment& environment);
  static std::optional<Launch> of_this_process();
  /// Returns just the rank and the number of ranks, for work in which they never meet. It throws without a launcher.
  static Launch without_meeting();

  int rank = 0;
  int world_size = 1;
  int least_size = 1;  ///< The fewest ranks with which a run goes ahead when the others do not join in time.
  std::string master;  ///< The name or the address of rank 0's host.
  int port = 0;
  std::string secret;
};

}  // namespace shoal
