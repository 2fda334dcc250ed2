#pragma once

#include <exception>
#include <functional>

namespace shoal {

/// Holds a caller's request to stop, such as Ctrl-C, and can defer it while a run saves its work. Use it on the
/// caller's thread.
class Interruption {
 public:
  /// `cancelled` is as in `Context`. It may also throw, and a second exception is never deferred.
  explicit Interruption(std::function<bool()> cancelled) : cancelled_(std::move(cancelled)) {}

  /// Polls `cancelled`, and throws if a request has been deferred for long enough.
  void poll();
  /// Records a request to stop that did not come from the caller.
  void request(const std::exception_ptr& reason);
  /// Sets how long a request may be deferred, counted from when it was made. The default is 0.
  void defer(double seconds) { grace_seconds_ = seconds; }

  bool is_pending() const { return static_cast<bool>(reason_); }
  bool is_urgent() const { return is_urgent_; }
  void throw_if_pending() const;

 private:
  std::function<bool()> cancelled_;
  std::exception_ptr reason_;
  double requested_at_ = 0;
  double grace_seconds_ = 0;
  bool caller_has_asked_ = false;
  bool is_urgent_ = false;
};

}  // namespace shoal
