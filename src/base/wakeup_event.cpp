#include "base/wakeup_event.h"

#include <sys/eventfd.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "shoal/error.h"

namespace shoal {

WakeupEvent::WakeupEvent() : fd_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {
  if (fd_ < 0) throw Error("cannot open a socket: " + std::generic_category().message(errno) + ".");
}

WakeupEvent::~WakeupEvent() { close(fd_); }

void WakeupEvent::notify() const { eventfd_write(fd_, 1); }

void WakeupEvent::reset() const {
  eventfd_t count = 0;
  eventfd_read(fd_, &count);
}

}  // namespace shoal
