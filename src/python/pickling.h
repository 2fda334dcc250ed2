#pragma once

#include "base/wire.h"
#include "prepare/encoded_source.h"
#include "python/bindings.h"

// These functions pickle objects for other processes with the same version of Shoal. The bytes are not a stored format.

namespace shoal::python {

void pack(const EncodedSource& source, Writer& message);
void pack(const PreprocessStage& stage, Writer& message);
void pack(const ModuleInputs& inputs, Writer& message);
/// Constructs the object at `place`, which is raw memory.
void unpack(EncodedSource& place, Reader& message);
void unpack(PreprocessStage& place, Reader& message);
void unpack(ModuleInputs& place, Reader& message);

template <typename T, typename... Bases>
nb::class_<T, Bases...> picklable(nb::class_<T, Bases...> binding) {
  const auto get_state = [](const T& self) {
    Writer message;
    pack(self, message);
    return to_bytes(message.bytes());
  };
  const auto set_state = [](T& place, const nb::bytes& bytes) {
    Reader message(text_of(bytes));
    unpack(place, message);
  };
  return binding.def("__getstate__", get_state).def("__setstate__", set_state);
}

}  // namespace shoal::python
