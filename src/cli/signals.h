#pragma once

#include <csignal>

namespace shoal::cli {

/// From now on, the first SIGINT, SIGTERM or SIGHUP is only noted, so that the command can end cleanly. A second signal
/// ends the process at once, unless it is SIGHUP. Under `nohup`, SIGHUP stays ignored.
void catch_signals();

/// Returns the signal that was noted, or 0.
int received_signal();

/// Makes this thread's writes to a pipe without a reader fail, and not end the process, for as long as it lives.
class WithoutSigpipe {
 public:
  WithoutSigpipe();
  WithoutSigpipe(const WithoutSigpipe&) = delete;
  WithoutSigpipe& operator=(const WithoutSigpipe&) = delete;
  ~WithoutSigpipe();

 private:
  sigset_t sigpipe_{};
  sigset_t earlier_mask_{};
};

}  // namespace shoal::cli
