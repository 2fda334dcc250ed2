#include "base/process.h"

#include <fmt/format.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstring>
#include <ctime>
#include <fstream>
#include <future>
#include <mutex>
#include <sstream>
#include <system_error>
#include <thread>

#include "base/clock.h"

namespace shoal {
namespace {

/// A fork copies the whole process, so the whole process shares this mutex.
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
  std::signal(SIGHUP, SIG_IGN);
  // The inherited mutex is locked on behalf of the parent.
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

/// Returns the fields of a `stat` file of /proc that follow the command's name, which may itself hold spaces.
std::istringstream stat_fields(const std::string& path) {
  std::string line;
  std::getline(std::ifstream(path), line);
  return std::istringstream(line.substr(line.rfind(')') + 1));
}

bool is_computing(int thread) {
  char state = 0;
  stat_fields(fmt::format("/proc/self/task/{}/stat", thread)) >> state;
  return state == 'R' || state == 'D';
}

}  // namespace

std::string describe_ending(int status) {
  if (!WIFSIGNALED(status)) return fmt::format("exited with status {}", WEXITSTATUS(status));
  const int number = WTERMSIG(status);
  const char* name = sigabbrev_np(number);
  if (name == nullptr) return fmt::format("was killed by signal {}", number);
  return fmt::format("was killed by SIG{}{}", name, number == SIGKILL ? ", perhaps for lack of memory" : "");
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
    if (std::ranges::none_of(threads, is_computing)) {
      ++quiet_looks;
      continue;
    }
    if (now() > deadline) return false;
    quiet_looks = 0;
    std::this_thread::sleep_for(std::chrono::microseconds(200));
  }
  return true;
}

double process_age() {
  constexpr int kFieldsBeforeStart = 19;  // They are counted from the end of the command's name.
  std::istringstream fields = stat_fields("/proc/self/stat");
  std::string skipped;
  for (int i = 0; i < kFieldsBeforeStart; ++i) fields >> skipped;
  double ticks = 0;
  timespec uptime{};
  if (!(fields >> ticks) || clock_gettime(CLOCK_BOOTTIME, &uptime) != 0) return 0;
  return static_cast<double>(uptime.tv_sec) + static_cast<double>(uptime.tv_nsec) * 1e-9 -
         ticks / static_cast<double>(sysconf(_SC_CLK_TCK));
}

}  // namespace shoal
