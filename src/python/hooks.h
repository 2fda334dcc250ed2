#pragma once

#include "python/bindings.h"

// The bindings are the package's lowest layer and import none of its modules. The few Python objects that they need,
// such as the classes of errors, are registered here by the modules that define them.

namespace shoal::python {

/// Returns the object that the package has registered under this name. The caller must hold the GIL.
nb::object hook(const char* name);

void bind_hooks(nb::module_& module);

}  // namespace shoal::python
