#pragma once

#include "model/heads.h"
#include "python/bindings.h"

namespace shoal::python {

/// Throws unless the heads that Python gave for a module have the outputs of the schema's labels.
void check_heads(const Heads& heads, const Schema& schema);

/// Returns the scores that Python gave for so many rows, or throws if they are not one for each output.
std::span<const float> scores_in(const Input<float>& scores, std::size_t rows, const Heads& heads);

/// Returns labels or predictions as [rows, width], or as [rows] if a row has one.
inline Array<float> copy_rows(std::span<const float> values, std::size_t width) {
  return width == 1 ? copy_array(values.data(), {values.size()})
                    : copy_array(values.data(), {values.size() / width, width});
}

void bind_heads(nb::module_& module);

}  // namespace shoal::python
