#include "base/wakeup_event.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "shoal/error.h"

namespace shoal {

WakeupEvent::WakeupEvent() {
  if (pipe(ends_.data()) != 0) throw Error("cannot open a socket: " + std::generic_category().message(errno) + ".");
  for (const int end : ends_) {
    fcntl(end, F_SETFD, FD_CLOEXEC);
    fcntl(end, F_SETFL, O_NONBLOCK);
  }
}

WakeupEvent::~WakeupEvent() {
  for (const int end : ends_) close(end);
}

void WakeupEvent::notify() const {
  // A pipe that is too full for this byte wakes its reader anyway.
  [[maybe_unused]] const ssize_t written = write(ends_[1], "", 1);
}

void WakeupEvent::reset() const {
  std::array<char, 256> bytes{};
  while (read(ends_[0], bytes.data(), bytes.size()) > 0) {
  }
}

}  // namespace shoal
