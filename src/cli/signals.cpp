#include "cli/signals.h"

#include <unistd.h>

#include <atomic>
#include <csignal>

namespace shoal::cli {
namespace {

std::atomic<int> noted = 0;

extern "C" void note_signal(int number) {
  int none = 0;
  // A second signal ends the process at once, unless it is SIGHUP. When a terminal closes, both the shell and the
  // kernel may send that one, so its repetition does not mean that the user wants to skip the orderly stop.
  if (!noted.compare_exchange_strong(none, number) && number != SIGHUP) _exit(128 + number);
}

}  // namespace

void catch_signals() {
  struct sigaction action {};
  action.sa_handler = note_signal;
  sigaction(SIGINT, &action, nullptr);
  sigaction(SIGTERM, &action, nullptr);
  struct sigaction inherited {};
  if (sigaction(SIGHUP, nullptr, &inherited) == 0 && inherited.sa_handler != SIG_IGN)
    sigaction(SIGHUP, &action, nullptr);
  // A file past its size limit becomes an error that names it.
  std::signal(SIGXFSZ, SIG_IGN);
}

int received_signal() { return noted; }

WithoutSigpipe::WithoutSigpipe() {
  sigemptyset(&sigpipe_);
  sigaddset(&sigpipe_, SIGPIPE);
  pthread_sigmask(SIG_BLOCK, &sigpipe_, &earlier_mask_);
}

WithoutSigpipe::~WithoutSigpipe() {
  // A signal that was raised meanwhile would be delivered as soon as it is unblocked, so it is taken first.
  sigset_t pending;
  if (int number = 0; sigpending(&pending) == 0 && sigismember(&pending, SIGPIPE) == 1) sigwait(&sigpipe_, &number);
  pthread_sigmask(SIG_SETMASK, &earlier_mask_, nullptr);
}

}  // namespace shoal::cli
