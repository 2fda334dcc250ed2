#pragma once

#include <atomic>
#include <cstdint>

namespace shoal {

/// A counter that threads and processes can sleep on until it changes. It works in shared memory, and holds
/// no lock that a dying process could leave taken.
class EventCount {
 public:
  std::uint32_t value() const { return value_.load(); }
  /// Counts up, and wakes all that wait.
  void notify();
  /// Sleeps while the value is `seen`, for `seconds` at most. May return early.
  void wait(std::uint32_t seen, double seconds);

 private:
  std::atomic<std::uint32_t> value_ = 0;
  std::atomic<std::uint32_t> sleepers_ = 0;
};

}  // namespace shoal
