#pragma once

#include <functional>
#include <optional>
#include <shared_mutex>
#include <span>
#include <string>

#include "shoal/error.h"

namespace shoal {

/// What a runtime such as Python must do round a fork.
struct ForkHooks {
  std::function<void()> before;
  std::function<void()> in_parent;
  std::function<void()> in_child;
};

/// The system has no room for another process.
class ForkFailed : public Error {
 public:
  using Error::Error;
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
std::shared_lock<std::shared_mutex> block_forks();

/// Waits up to `seconds` for a moment at which all the `threads` of this process sleep. They are given by the kernel's
/// ids, and those that have ended count as asleep. Returns false if one of them is still computing.
bool wait_until_asleep(std::span<const int> threads, double seconds);

/// Puts a status of `waitpid` into words that follow a process's name.
std::string describe_ending(int status);

/// Seconds since this process started, up to a clock tick too high.
double process_age();

}  // namespace shoal
