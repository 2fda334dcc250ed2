#pragma once

#include <atomic>
#include <exception>
#include <thread>

#include "base/report.h"

namespace shoal {

/// Lets any thread that waits hear of the caller's wish to stop, which only the thread that made this may ask about.
class CancellationToken {
 public:
  explicit CancellationToken(const Context& context) : context_(context) {}

  /// It does nothing on the other threads.
  void poll() noexcept {
    if (std::this_thread::get_id() != owner_ || stopped_) return;
    try {
      throw_if_cancelled(context_);
    } catch (...) {
      cause_ = std::current_exception();
      stopped_ = true;
    }
  }

  /// Any thread may stop the others, when what they wait for is no longer needed.
  void abandon() { abandoned_ = true; }

  void throw_if_stopped() {
    poll();
    if (stopped_) std::rethrow_exception(cause_);
    if (abandoned_) throw Interrupted("interrupted.");
  }

 private:
  const Context& context_;
  std::thread::id owner_ = std::this_thread::get_id();
  std::exception_ptr cause_;
  std::atomic<bool> stopped_ = false;
  std::atomic<bool> abandoned_ = false;
};

}  // namespace shoal
