#pragma once

#include <functional>
#include <optional>
#include <shared_mutex>
#include <span>
#include <string>

#include "shoal/error.h"

namespace shoal {

/// The functions that a runtime such as Python must run before and after a fork.
struct ForkHooks {
  std::function<void()> before;
  std::function<void()> in_parent;
  std::function<void()> in_child;
};

/// Reports that the system lacks the resources to start another process.
class ForkFailed : public Error {
 public:
  using Error::Error;
};

/// Forks a child process and owns it. The child ignores Ctrl-C, which is its parent's to handle, and is killed when
/// that parent ends, however that happens. On Linux it is killed as soon as the thread that forked it ends.
class ChildProcess {
 public:
  /// The child runs `body` and exits, without running destructors or exit handlers.
  ChildProcess(const std::function<void()>& body, const std::optional<ForkHooks>& hooks);
  ChildProcess(const ChildProcess&) = delete;
  ChildProcess& operator=(const ChildProcess&) = delete;
  /// Kills the child if it still runs, and reaps it.
  ~ChildProcess();

  int pid() const { return pid_; }
  /// Returns how the child ended, such as "was killed by SIGSEGV", or nothing while it runs.
  const std::optional<std::string>& ending();

 private:
  int pid_ = -1;
  std::optional<std::string> ending_;
};

/// Returns a lock during which no `ChildProcess` is forked. Hold it around calls that take a library's own locks,
/// because a child would inherit those taken, with no thread to free them.
std::shared_lock<std::shared_mutex> block_forks();

/// Waits up to `seconds` for a moment at which all the `threads` of this process sleep. They are given by the kernel's
/// ids, and those that have ended count as asleep. Returns false if one of them is still computing.
bool wait_until_asleep(std::span<const int> threads, double seconds);

/// Puts a status of `waitpid` into words that follow a process's name.
std::string describe_ending(int status);

}  // namespace shoal
