#include "python/forks.h"

#include <unistd.h>

#include <array>
#include <atomic>
#include <csignal>

#include "python/bindings.h"

namespace shoal::python {
namespace {

std::atomic<int> held_signal = 0;

extern "C" void hold_signal(int number) { held_signal = number; }

/// Python's at-fork functions swallow exceptions, so Ctrl-C must not reach its handler while they run.
class SignalHold {
 public:
  SignalHold() {
    struct sigaction holding {};
    holding.sa_handler = hold_signal;
    for (auto& [number, usual] : actions_) sigaction(number, &holding, &usual);
  }
  SignalHold(const SignalHold&) = delete;
  SignalHold& operator=(const SignalHold&) = delete;

  ~SignalHold() {
    for (const auto& [number, usual] : actions_) sigaction(number, &usual, nullptr);
    if (const int number = held_signal.exchange(0)) static_cast<void>(std::raise(number));
  }

 private:
  std::array<std::pair<int, struct sigaction>, 2> actions_ = {{{SIGINT, {}}, {SIGTERM, {}}}};
};

struct Fork {
  PyGILState_STATE gil = PyGILState_UNLOCKED;
  std::unique_ptr<SignalHold> hold;
};

}  // namespace

ForkHooks python_fork_hooks() {
  const auto fork = std::make_shared<Fork>();
  return {.before =
              [fork] {
                // Only the main thread runs signal handlers.
                auto hold = gettid() == getpid() ? std::make_unique<SignalHold>() : nullptr;
                {
                  const nb::gil_scoped_acquire gil;
                  if (PyErr_CheckSignals() != 0) throw nb::python_error();
                  // Each worker would print its copy of what is still buffered.
                  nb::module_::import_("shoal._failures").attr("flush_output")();
                }
                fork->hold = std::move(hold);
                fork->gil = PyGILState_Ensure();
                PyOS_BeforeFork();
              },
          .in_parent =
              [fork] {
                PyOS_AfterFork_Parent();
                PyGILState_Release(fork->gil);
                fork->hold.reset();
              },
          .in_child =
              [] {
                PyOS_AfterFork_Child();
                // The collector must not finalize the parent's garbage, which may own files, or copy all its pages.
                nb::module_::import_("gc").attr("freeze")();
                PyEval_SaveThread();
              }};
}

}  // namespace shoal::python
