#include "python/forks.h"

#include <fmt/format.h>

#include <array>
#include <atomic>
#include <csignal>

#include "base/clock.h"
#include "python/hooks.h"

namespace shoal::python {
namespace {

std::atomic<int> held_signal = 0;

extern "C" void hold_signal(int number) { held_signal = number; }

/// Holds back SIGINT, SIGTERM and SIGHUP while it lives, and then raises the one that came. Python's at-fork functions
/// swallow exceptions, so Ctrl-C must not reach its handler while they run.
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
  std::array<std::pair<int, struct sigaction>, 3> actions_ = {{{SIGINT, {}}, {SIGTERM, {}}, {SIGHUP, {}}}};
};

/// Prepares the Python interpreter for one fork, and restores it afterwards in the parent and in the child.
class Fork {
 public:
  Fork(ChildCode code, double timeout) : runs_python_(code == ChildCode::kPython), timeout_(timeout) {}

  void before() {
    // Between the tries, the other threads run and Ctrl-C is heard.
    constexpr double kSecondsOfTry = 0.5;
    for (const double deadline = now() + timeout_;; in_parent()) {
      if (wait_until_asleep(take_interpreter(), kSecondsOfTry)) return;
      if (now() > deadline) break;
    }
    in_parent();
    throw Error(fmt::format(
        "another thread of this process has been computing for {} s, and a fork beside it could hang. Let it finish "
        "first, or set SHOAL_START_METHOD=spawn.",
        timeout_));
  }

  void in_parent() {
    if (runs_python_) PyOS_AfterFork_Parent();
    PyGILState_Release(gil_);
    hold_.reset();
  }

  void in_child() const {
    if (!runs_python_) return;
    PyOS_AfterFork_Child();
    // The collector must not finalize the parent's garbage, which may own files, or copy all its pages.
    nb::module_::import_("gc").attr("freeze")();
    hook("declare_rank_variables")();
    PyEval_SaveThread();
  }

 private:
  /// Keeps the GIL until `in_parent`, and returns the ids of the other Python threads.
  std::vector<int> take_interpreter() {
    std::unique_ptr<SignalHold> hold;
    std::vector<int> others;
    {
      const nb::gil_scoped_acquire gil;
      // Only the main thread runs signal handlers.
      const nb::module_ threading = nb::module_::import_("threading");
      if (threading.attr("get_ident")().equal(threading.attr("main_thread")().attr("ident")))
        hold = std::make_unique<SignalHold>();
      if (PyErr_CheckSignals() != 0) throw nb::python_error();
      // Each worker would print its copy of what is still buffered.
      if (runs_python_) hook("flush_output")();
      others = other_python_threads();
    }
    hold_ = std::move(hold);
    gil_ = PyGILState_Ensure();
    if (runs_python_) PyOS_BeforeFork();
    return others;
  }

  bool runs_python_;
  double timeout_;
  PyGILState_STATE gil_ = PyGILState_UNLOCKED;
  std::unique_ptr<SignalHold> hold_;
};

}  // namespace

std::vector<int> other_python_threads() {
  std::vector<int> ids;
  const nb::module_ threading = nb::module_::import_("threading");
  const auto own = nb::cast<int>(threading.attr("get_native_id")());
  for (const nb::handle thread : threading.attr("enumerate")()) {
    const auto id = nb::cast<std::optional<int>>(thread.attr("native_id"));
    if (id && *id != own) ids.push_back(*id);
  }
  return ids;
}

ForkHooks python_fork_hooks(ChildCode code, double timeout) {
  const auto fork = std::make_shared<Fork>(code, timeout);
  return {.before = [fork] { fork->before(); },
          .in_parent = [fork] { fork->in_parent(); },
          .in_child = [fork] { fork->in_child(); }};
}

}  // namespace shoal::python
