#include "base/event_count.h"

#include "base/system.h"

namespace shoal {

void EventCount::notify() {
  ++value_;
  if (sleepers_.load() > 0) os::wake_all(value_);
}

void EventCount::wait(std::uint32_t seen, double seconds) {
  ++sleepers_;
  // Both sides write one counter and then read the other, in sequential consistency, so one of them sees the other.
  if (value_.load() == seen) os::sleep_on(value_, seen, seconds);
  --sleepers_;
}

}  // namespace shoal
