#include "python/bindings.h"
#include "shoal/shoal.h"

namespace shoal::python {

void bind_serving(nb::module_& module) {
  nb::class_<ServeOptions>(module, "ServeOptions")
      .def(nb::init<>())
      .def_rw("host", &ServeOptions::host)
      .def_rw("port", &ServeOptions::port)
      .def_rw("token", &ServeOptions::token)
      .def_rw("name", &ServeOptions::name)
      .def_rw("threads", &ServeOptions::threads)
      .def_rw("max_rows", &ServeOptions::max_rows)
      .def_rw("max_body", &ServeOptions::max_body)
      .def_rw("max_connections", &ServeOptions::max_connections)
      .def_rw("timeout", &ServeOptions::timeout);
  module.def("serve", serve, "folder"_a, "options"_a, "context"_a, WithoutGil());
}

}  // namespace shoal::python
