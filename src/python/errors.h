#pragma once

#include "python/bindings.h"
#include "shoal/message.h"

// Errors and their messages, between C++ and the classes of shoal._common.errors.

namespace shoal::python {

/// Returns a `Message` of the package, which is a string with the options spelled as Python's arguments.
nb::typed<nb::object, nb::str> to_python(const Message& message);

/// Binds `ErrorKind`, and makes each error of the engine reach Python as the package's class of that kind.
void bind_errors(nb::module_& module);

}  // namespace shoal::python
