#pragma once

#include <exception>
#include <functional>

namespace shoal {

/// A caller's wish to stop, such as Ctrl-C, which can be put off while work is saved. Use it on the caller's thread.
class Interruption {
 public:
  /// `cancelled` is as in `Context`. It may also throw, and a second exception is never put off.
  explicit Interruption(std::function<bool()> cancelled) : cancelled_(std::move(cancelled)) {}

  /// Asks the caller, and throws if a wish has been put off for long enough.
  void poll();
  /// A wish from elsewhere.
  void request(const std::exception_ptr& reason);
  /// How long a wish may wait, from when it was made. At first that is 0.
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
