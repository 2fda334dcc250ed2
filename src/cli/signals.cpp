#include "cli/signals.h"

#include <unistd.h>

#include <atomic>
#include <csignal>

namespace shoal::cli {
namespace {

std::atomic<int> noted = 0;

extern "C" void note_signal(int number) {
  if (noted.exchange(number) != 0) _exit(128 + number);
}

}  // namespace

void catch_signals() {
  struct sigaction action {};
  action.sa_handler = note_signal;
  sigaction(SIGINT, &action, nullptr);
  sigaction(SIGTERM, &action, nullptr);
  // A file past its size limit becomes an error that names it.
  std::signal(SIGXFSZ, SIG_IGN);
}

int received_signal() { return noted; }

}  // namespace shoal::cli
