#pragma once

#include <chrono>

namespace shoal {

/// Returns the seconds on a clock that never goes back, and that all processes of a host share.
inline double now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

}  // namespace shoal
