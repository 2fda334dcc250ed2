#include "base/cpu.h"
#include "base/file.h"
#include "base/memory.h"
#include "base/url.h"
#include "comm/aborted.h"
#include "python/bindings.h"
#include "shoal/shoal.h"

namespace shoal::python {
namespace {

/// Raises the class of that name in shoal._common.errors.
template <typename... Extra>
void raise_as(const char* type, const std::exception& error, Extra... extra) {
  const nb::object made =
      nb::module_::import_("shoal._common.errors").attr("from_engine")(type, error.what(), extra...);
  PyErr_SetObject(made.type().ptr(), made.ptr());
}

void translate(const std::exception_ptr& thrown, void* /*unused*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Aborted& error) {
    raise_as("Stopped", error);
  } catch (const Interrupted& error) {
    PyErr_SetString(PyExc_KeyboardInterrupt, error.what());
  } catch (const NotFoundError& error) {
    raise_as("NotFoundError", error);
  } catch (const InputError& error) {
    raise_as("InputError", error);
  } catch (const DivergedError& error) {
    raise_as("DivergedError", error);
  } catch (const WorkerError& error) {
    raise_as("WorkerError", error, error.rank());
  } catch (const Error& error) {
    raise_as("ResourceError", error);
  } catch (const std::bad_alloc&) {
    PyErr_SetString(PyExc_MemoryError, out_of_memory().c_str());
  }
}

/// The context borrows `reporter`, which has the methods `log`, `progress` and `poll`.
Context make_context(nb::handle reporter) {
  return {.log =
              [reporter](Severity severity, std::string_view message) {
                const nb::gil_scoped_acquire gil;
                reporter.attr("log")(message, severity == Severity::kWarning);
              },
          .progress =
              [reporter](const Progress& progress) {
                const nb::gil_scoped_acquire gil;
                reporter.attr("progress")(progress.epoch, progress.fraction, progress.rows, progress.loss,
                                          progress.seconds);
              },
          // Python's own handler decides what a signal means. KeyboardInterrupt then passes through the engine.
          .cancelled =
              [reporter] {
                const nb::gil_scoped_acquire gil;
                if (PyErr_CheckSignals() != 0) throw nb::python_error();
                reporter.attr("poll")();
                return false;
              }};
}

}  // namespace
}  // namespace shoal::python

NB_MODULE(_core, module) {  // NOLINT(performance-unnecessary-value-param): nanobind's signature
  using namespace shoal;
  using namespace shoal::python;
  // Objects that a notebook or a traceback still holds at exit are no leak worth a message.
  nb::set_leak_warnings(false);
  nb::register_exception_translator(translate);

  module.def("version", version);
  module.def("usable_cores", usable_cores);
  module.def("with_retry_limit", with_retry_limit, "url"_a, "timeout"_a);
  nb::class_<Context>(module, "Context")
      .def(
          "__init__", [](Context* self, nb::handle reporter) { new (self) Context(make_context(reporter)); },
          "reporter"_a, nb::keep_alive<1, 2>());
  use_pyarrow();
  bind_options(module);
  bind_cluster(module);
  bind_checkpoints(module);
  bind_command(module);
  bind_sources(module);
  bind_stages(module);
  bind_data(module);
  bind_models(module);
  bind_exports(module);
  bind_exchange(module);
  bind_snapshots(module);
  bind_runs(module);
  bind_profiles(module);
  bind_searches(module);
}
