#include "python/errors.h"

#include "base/memory.h"
#include "comm/aborted.h"
#include "python/hooks.h"
#include "shoal/error.h"

namespace shoal::python {
namespace {

void set_python_error(const nb::object& error) { PyErr_SetObject(error.type().ptr(), error.ptr()); }

void translate_error(const std::exception_ptr& thrown, void* /*unused*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Aborted& error) {
    set_python_error(hook("Stopped")(error.what()));
  } catch (const Interrupted& error) {
    PyErr_SetString(PyExc_KeyboardInterrupt, error.what());
  } catch (const Error& error) {
    const auto* of_worker = dynamic_cast<const WorkerError*>(&error);
    const std::optional<int> rank = of_worker != nullptr ? of_worker->rank() : error.message().leading_rank();
    set_python_error(hook("make_error")(error.kind(), to_python(error.message()), rank));
  } catch (const std::bad_alloc&) {
    PyErr_SetString(PyExc_MemoryError, out_of_memory().c_str());
  }
}

}  // namespace

nb::typed<nb::object, nb::str> to_python(const Message& message) {
  nb::list parts;
  for (const Message::Part& part : message.parts())
    parts.append(part.is_option ? hook("Option")(part.text) : nb::cast(part.text));
  return hook("Message")(*parts);
}

void bind_errors(nb::module_& module) {
  nb::enum_<ErrorKind>(module, "ErrorKind")
      .value("SYSTEM", ErrorKind::kSystem)
      .value("INPUT", ErrorKind::kInput)
      .value("NOT_FOUND", ErrorKind::kNotFound)
      .value("DIVERGED", ErrorKind::kDiverged)
      .value("INTERRUPTED", ErrorKind::kInterrupted)
      .value("WORKER", ErrorKind::kWorker);
  nb::register_exception_translator(translate_error);
}

}  // namespace shoal::python
