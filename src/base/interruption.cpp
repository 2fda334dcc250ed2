#include "base/interruption.h"

#include <utility>

#include "base/clock.h"
#include "shoal/error.h"

namespace shoal {

void Interruption::poll() {
  try {
    if (cancelled_ && cancelled_() && !caller_has_asked_) throw Interrupted("interrupted.");
  } catch (...) {
    is_urgent_ = std::exchange(caller_has_asked_, true);
    request(std::current_exception());
    reason_ = std::current_exception();
  }
  if (is_urgent_ || now() >= requested_at_ + grace_seconds_) throw_if_pending();
}

void Interruption::request(const std::exception_ptr& reason) {
  if (reason_) return;
  reason_ = reason;
  requested_at_ = now();
}

void Interruption::throw_if_pending() const {
  if (reason_) std::rethrow_exception(reason_);
}

}  // namespace shoal
