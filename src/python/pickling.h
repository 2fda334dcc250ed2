#pragma once

#include "prepare/encoded_source.h"
#include "python/bindings.h"

// These functions pickle objects for other processes with the same version of Shoal. The bytes are not a stored format.

namespace shoal::python {

nb::bytes pack(const EncodedSource& source);
nb::bytes pack(const PreprocessStage& stage);
nb::bytes pack(const ModuleInputs& inputs);
/// Constructs the object at `place`, which is raw memory.
void unpack(EncodedSource& place, const nb::bytes& bytes);
void unpack(PreprocessStage& place, const nb::bytes& bytes);
void unpack(ModuleInputs& place, const nb::bytes& bytes);

template <typename T, typename... Bases>
nb::class_<T, Bases...> picklable(nb::class_<T, Bases...> binding) {
  return binding.def("__getstate__", nb::overload_cast<const T&>(pack))
      .def("__setstate__", nb::overload_cast<T&, const nb::bytes&>(unpack));
}

}  // namespace shoal::python
