#include "python/hooks.h"

namespace shoal::python {
namespace {

/// Returns the dict of all hooks. It is never freed, because the interpreter may be gone before static objects are.
nb::handle registered_hooks() {
  static const nb::handle hooks = nb::dict().release();
  return hooks;
}

}  // namespace

nb::object hook(const char* name) { return registered_hooks()[name]; }

void bind_hooks(nb::module_& module) {
  module.def(
      "register_hooks", [](const nb::kwargs& hooks) { registered_hooks().attr("update")(hooks); },
      nb::sig("def register_hooks(**hooks: object) -> None"));
}

}  // namespace shoal::python
