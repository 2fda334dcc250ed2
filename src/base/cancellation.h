#pragma once

#include <atomic>
#include <exception>
#include <thread>

#include "base/report.h"

namespace shoal {

/// Passes a caller's request to stop on to any thread that waits. Only the thread that made the token may poll the
/// caller's `Context`, and the others learn the answer from the token.
class CancellationToken {
 public:
  explicit CancellationToken(const Context& context) : context_(context) {}

  /// Polls the caller's `Context` on the thread that made the token, and does nothing on the others.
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
