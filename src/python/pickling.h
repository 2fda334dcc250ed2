#pragma once

#include "prepare/encoded_source.h"
#include "python/bindings.h"

// Pickles, for other processes with the same version of Shoal. They are no stored format.

namespace shoal::python {

nb::bytes pack(const EncodedSource& source);
nb::bytes pack(const PreprocessStage& stage);
nb::bytes pack(const ModuleInputs& inputs);
/// `place` has not been constructed.
void unpack(EncodedSource& place, const nb::bytes& bytes);
void unpack(PreprocessStage& place, const nb::bytes& bytes);
void unpack(ModuleInputs& place, const nb::bytes& bytes);

template <typename T, typename... Bases>
nb::class_<T, Bases...> picklable(nb::class_<T, Bases...> binding) {
  return binding.def("__getstate__", nb::overload_cast<const T&>(pack))
      .def("__setstate__", nb::overload_cast<T&, const nb::bytes&>(unpack));
}

}  // namespace shoal::python
