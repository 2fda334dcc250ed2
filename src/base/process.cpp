#include "base/process.h"

#include <fmt/format.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstring>
#include <ctime>
#include <fstream>
#include <future>
#include <mutex>
#include <sstream>
#include <system_error>

#include "shoal/error.h"

namespace shoal {
namespace {

/// One for the process, as forks are.
std::shared_mutex*& fork_mutex() {
  static auto* mutex = new std::shared_mutex;
  return mutex;
}

[[noreturn]] void run_child(pid_t parent, const std::function<void()>& body, const std::optional<ForkHooks>& hooks) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != parent) _exit(1);
  // A terminal or a scheduler signals the whole group. The parent decides how the run ends.
  std::signal(SIGINT, SIG_IGN);
  std::signal(SIGTERM, SIG_IGN);
  // The inherited one is locked on behalf of the parent.
  fork_mutex() = new std::shared_mutex;
  try {
    if (hooks) hooks->in_child();
    // OpenMP ties its pool to the thread that used it, and the pool's threads were not forked. A new thread is clean.
    std::async(std::launch::async, body).get();
  } catch (...) {
    _exit(1);
  }
  _exit(0);
}

std::string describe_ending(int status) {
  if (!WIFSIGNALED(status)) return fmt::format("exited with status {}", WEXITSTATUS(status));
  const int number = WTERMSIG(status);
  const char* name = sigabbrev_np(number);
  if (name == nullptr) return fmt::format("was killed by signal {}", number);
  return fmt::format("was killed by SIG{}{}", name, number == SIGKILL ? ", perhaps for lack of memory" : "");
}

}  // namespace

ChildProcess::ChildProcess(const std::function<void()>& body, const std::optional<ForkHooks>& hooks) {
  const pid_t parent = getpid();
  if (hooks) hooks->before();
  std::unique_lock lock(*fork_mutex());
  pid_ = fork();
  const int code = errno;
  if (pid_ == 0) run_child(parent, body, hooks);
  lock.unlock();
  if (hooks) hooks->in_parent();
  if (pid_ < 0) throw Error(fmt::format("cannot start a worker: {}.", std::generic_category().message(code)));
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

std::shared_lock<std::shared_mutex> hold_off_forks() { return std::shared_lock(*fork_mutex()); }

double process_age() {
  constexpr int kFieldsBeforeStart = 19;  // counted from the end of the command's name
  std::string line;
  std::getline(std::ifstream("/proc/self/stat"), line);
  std::istringstream fields(line.substr(line.rfind(')') + 1));
  std::string skipped;
  for (int i = 0; i < kFieldsBeforeStart; ++i) fields >> skipped;
  double ticks = 0;
  timespec uptime{};
  if (!(fields >> ticks) || clock_gettime(CLOCK_BOOTTIME, &uptime) != 0) return 0;
  return static_cast<double>(uptime.tv_sec) + static_cast<double>(uptime.tv_nsec) * 1e-9 -
         ticks / static_cast<double>(sysconf(_SC_CLK_TCK));
}

}  // namespace shoal
