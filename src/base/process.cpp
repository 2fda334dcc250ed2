#include "base/process.h"

#include <fmt/format.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <future>
#include <mutex>
#include <system_error>
#include <thread>

#include "base/clock.h"
#include "base/system.h"

namespace shoal {
namespace {

/// A fork copies the whole process, so the whole process shares this mutex.
std::shared_mutex*& fork_mutex() {
  static auto* mutex = new std::shared_mutex;
  return mutex;
}

[[noreturn]] void run_child(pid_t parent, const std::function<void()>& body, const std::optional<ForkHooks>& hooks) {
  // A terminal or a scheduler signals the whole group. The parent decides how the run ends.
  std::signal(SIGINT, SIG_IGN);
  std::signal(SIGTERM, SIG_IGN);
  std::signal(SIGHUP, SIG_IGN);
  // The inherited mutex is locked on behalf of the parent.
  fork_mutex() = new std::shared_mutex;
  try {
    os::end_with_parent(parent);
    if (hooks) hooks->in_child();
    // OpenMP ties its pool to the thread that used it, and the pool's threads were not forked. A new thread is clean.
    std::async(std::launch::async, body).get();
  } catch (...) {
    _exit(1);
  }
  _exit(0);
}

/// These are the signals that usually end a process.
constexpr std::array<std::pair<int, const char*>, 17> kSignalNames = {{{SIGABRT, "ABRT"},
                                                                       {SIGALRM, "ALRM"},
                                                                       {SIGBUS, "BUS"},
                                                                       {SIGFPE, "FPE"},
                                                                       {SIGHUP, "HUP"},
                                                                       {SIGILL, "ILL"},
                                                                       {SIGINT, "INT"},
                                                                       {SIGKILL, "KILL"},
                                                                       {SIGPIPE, "PIPE"},
                                                                       {SIGQUIT, "QUIT"},
                                                                       {SIGSEGV, "SEGV"},
                                                                       {SIGTERM, "TERM"},
                                                                       {SIGTRAP, "TRAP"},
                                                                       {SIGUSR1, "USR1"},
                                                                       {SIGUSR2, "USR2"},
                                                                       {SIGXCPU, "XCPU"},
                                                                       {SIGXFSZ, "XFSZ"}}};

}  // namespace

std::string describe_ending(int status) {
  if (!WIFSIGNALED(status)) return fmt::format("exited with status {}", WEXITSTATUS(status));
  const int number = WTERMSIG(status);
  const auto* name = std::ranges::find(kSignalNames, number, &std::pair<int, const char*>::first);
  if (name == kSignalNames.end()) return fmt::format("was killed by signal {}", number);
  return fmt::format("was killed by SIG{}{}", name->second, number == SIGKILL ? ", perhaps for lack of memory" : "");
}

ChildProcess::ChildProcess(const std::function<void()>& body, const std::optional<ForkHooks>& hooks) {
  const pid_t parent = getpid();
  if (hooks) hooks->before();
  std::unique_lock lock(*fork_mutex());
  pid_ = fork();
  const int code = errno;
  if (pid_ == 0) run_child(parent, body, hooks);
  lock.unlock();
  if (hooks) hooks->in_parent();
  if (pid_ < 0) throw ForkFailed(fmt::format("cannot start a worker: {}.", std::generic_category().message(code)));
}

ChildProcess::~ChildProcess() {
  if (ending()) return;
  kill(pid_, SIGKILL);
  while (waitpid(pid_, nullptr, 0) < 0 && errno == EINTR) {
  }
}

const std::optional<std::string>& ChildProcess::ending() {
  if (ending_) return ending_;
  int status = 0;
  const pid_t reaped = waitpid(pid_, &status, WNOHANG);
  if (reaped == pid_) ending_ = describe_ending(status);
  // Where the host program ignores SIGCHLD, the kernel reaps the child and keeps no status.
  if (reaped < 0 && errno == ECHILD) ending_ = "ended";
  return ending_;
}

std::shared_lock<std::shared_mutex> block_forks() { return std::shared_lock(*fork_mutex()); }

bool wait_until_asleep(std::span<const int> threads, double seconds) {
  const double deadline = now() + seconds;
  // A second look finds a thread that another one woke while the first look went by.
  for (int quiet_looks = 0; quiet_looks < 2;) {
    if (!os::is_any_computing(threads)) {
      ++quiet_looks;
      continue;
    }
    if (now() > deadline) return false;
    quiet_looks = 0;
    std::this_thread::sleep_for(std::chrono::microseconds(200));
  }
  return true;
}

}  // namespace shoal
