#pragma once

#include <atomic>
#include <cstdint>

namespace shoal {

/// A counter that threads and processes can sleep on until it changes. It works in shared memory, and holds
/// no lock that a dying process could leave taken.
class EventCount {
 public:
  std::uint32_t value() const { return value_.load(); }
  /// Increments the counter, and wakes all waiters.
  void notify();
  /// Sleeps while the value is `seen`, for `seconds` at most. The call may return early.
  void wait(std::uint32_t seen, double seconds);

 private:
  std::atomic<std::uint32_t> value_ = 0;
  std::atomic<std::uint32_t> sleepers_ = 0;
};

}  // namespace shoal
