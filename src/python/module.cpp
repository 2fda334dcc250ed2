#include "base/cpu.h"
#include "base/file.h"
#include "base/url.h"
#include "python/bindings.h"
#include "python/errors.h"
#include "python/heads.h"
#include "python/hooks.h"
#include "shoal/shoal.h"

namespace shoal::python {
namespace {

/// Makes a context that borrows `reporter`, which has the methods `log`, `progress` and `poll`.
Context make_context(nb::handle reporter) {
  // A signal's handler runs in whatever Python code comes next. Training saves its work only if `cancelled` tells it of
  // the signal, and it calls that after each report of progress. The GIL guards this exception.
  const auto signalled = std::make_shared<std::exception_ptr>();
  return {.log =
              [reporter](Severity /*severity*/, std::string_view message) {
                const nb::gil_scoped_acquire gil;
                reporter.attr("log")(message, false);
              },
          .progress =
              [reporter, signalled](const Progress& progress) {
                const nb::gil_scoped_acquire gil;
                const int epoch = progress.stage == Progress::Stage::kTrials ? kTrialsEpoch : progress.epoch;
                try {
                  reporter.attr("progress")(epoch, progress.fraction, progress.rows, progress.loss, progress.seconds);
                } catch (const nb::python_error& error) {
                  const bool is_signal = error.matches(PyExc_KeyboardInterrupt) || error.matches(PyExc_SystemExit);
                  if (!is_signal || progress.stage != Progress::Stage::kTraining) throw;
                  *signalled = std::current_exception();
                }
              },
          // Python's own handler decides what a signal means. KeyboardInterrupt then passes through the engine.
          .cancelled =
              [reporter, signalled] {
                const nb::gil_scoped_acquire gil;
                if (*signalled) std::rethrow_exception(std::exchange(*signalled, nullptr));
                if (PyErr_CheckSignals() != 0) throw nb::python_error();
                reporter.attr("poll")();
                return false;
              },
          .warn =
              [reporter](const Message& message) {
                const nb::gil_scoped_acquire gil;
                reporter.attr("log")(to_python(message), true);
              }};
}

}  // namespace
}  // namespace shoal::python

NB_MODULE(_core, module) {  // NOLINT(performance-unnecessary-value-param): nanobind's signature
  using namespace shoal;
  using namespace shoal::python;
  // Objects that a notebook or a traceback still holds at exit are no leak worth a message.
  nb::set_leak_warnings(false);
  bind_hooks(module);
  bind_errors(module);

  module.def("version", version);
  module.def("usable_cores", usable_cores);
  module.def("with_retry_limit", with_retry_limit, "url"_a, "timeout"_a);
  module.attr("TRIALS_EPOCH") = kTrialsEpoch;
  nb::class_<Context>(module, "Context")
      .def(
          "__init__", [](Context* self, nb::handle reporter) { new (self) Context(make_context(reporter)); },
          "reporter"_a, nb::keep_alive<1, 2>());
  use_pyarrow();
  bind_options(module);
  bind_cluster(module);
  bind_checkpoints(module);
  bind_command(module);
  bind_heads(module);
  bind_sources(module);
  bind_stages(module);
  bind_data(module);
  bind_vocabularies(module);
  bind_models(module);
  bind_captures(module);
  bind_recommendations(module);
  bind_serving(module);
  bind_graphs(module);
  bind_joins(module);
  bind_exports(module);
  bind_exchange(module);
  bind_snapshots(module);
  bind_runs(module);
  bind_profiles(module);
  bind_searches(module);
}
