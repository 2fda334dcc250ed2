#pragma once

#include <functional>
#include <optional>
#include <shared_mutex>
#include <string>

namespace shoal {

/// What a runtime such as Python must do round a fork.
struct ForkHooks {
  std::function<void()> before;
  std::function<void()> in_parent;
  std::function<void()> in_child;
};

/// A forked copy of this process. It ignores Ctrl-C, which is its parent's to handle, and the kernel kills it
/// when the thread that forked it ends, however that happens.
class ChildProcess {
 public:
  /// The child runs `body` and exits, without running destructors or exit handlers.
  ChildProcess(const std::function<void()>& body, const std::optional<ForkHooks>& hooks);
  ChildProcess(const ChildProcess&) = delete;
  ChildProcess& operator=(const ChildProcess&) = delete;
  /// Kills the child if it still runs, and reaps it.
  ~ChildProcess();

  int pid() const { return pid_; }
  /// If the child has ended, how: "was killed by SIGSEGV", for one.
  const std::optional<std::string>& ending();

 private:
  int pid_ = -1;
  std::optional<std::string> ending_;
};

/// While it is held, no `ChildProcess` is forked. Hold it round calls that take a library's own locks: a child
/// would inherit them taken, with no thread to free them.
std::shared_lock<std::shared_mutex> hold_off_forks();

/// Seconds since this process started, up to a clock tick too high.
double process_age();

}  // namespace shoal
