#pragma once

#include <csignal>

namespace shoal::cli {

/// From now on, the first SIGINT, SIGTERM or SIGHUP is only noted, so that the command can end cleanly. A second signal
/// ends the process at once, unless it is SIGHUP. Under `nohup`, SIGHUP stays ignored.
void catch_signals();

/// The signal that was noted, or 0.
int received_signal();

/// While it lasts, this thread's writes to a pipe without a reader fail instead of ending the process.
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
