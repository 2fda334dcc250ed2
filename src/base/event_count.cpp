#include "base/event_count.h"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <climits>
#include <ctime>

namespace shoal {

void EventCount::notify() {
  ++value_;
  if (sleepers_.load() > 0) syscall(SYS_futex, &value_, FUTEX_WAKE, INT_MAX, nullptr, nullptr, 0);
}

void EventCount::wait(std::uint32_t seen, double seconds) {
  const auto whole = static_cast<std::time_t>(seconds);
  const timespec limit{whole, static_cast<long>((seconds - static_cast<double>(whole)) * 1e9)};
  ++sleepers_;
  syscall(SYS_futex, &value_, FUTEX_WAIT, seen, &limit, nullptr, 0);
  --sleepers_;
}

}  // namespace shoal
