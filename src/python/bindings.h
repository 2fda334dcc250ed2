#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/unique_ptr.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <initializer_list>
#include <memory>
#include <span>

#include "base/range.h"
#include "data/arrow_abi.h"
#include "data/rows.h"
#include "model/module_folder.h"

// This folder is the private module shoal._core. The package in python/ is its public face.

namespace shoal::python {

namespace nb = nanobind;
using namespace nb::literals;

/// Python's reporters get an epoch in place of a stage. It is 0 for reading, and this for the trials of `auto`.
constexpr int kTrialsEpoch = -1;

/// Releases the GIL for a call in which the engine works, so that other Python threads run meanwhile.
using WithoutGil = nb::call_guard<nb::gil_scoped_release>;

template <typename T>
using Array = nb::ndarray<nb::numpy, T>;
/// An argument that may be any contiguous CPU array that supports DLPack or the buffer protocol.
template <typename T>
using Input = nb::ndarray<const T, nb::c_contig, nb::device::cpu>;

template <typename T>
std::span<const T> values_of(const Input<T>& array) {
  return {array.data(), array.size()};
}

inline std::string_view text_of(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }
inline nb::bytes to_bytes(std::string_view text) { return nb::bytes(text.data(), text.size()); }

/// Returns a list of strings. Bytes that are not UTF-8 become escapes, as in the names of files.
inline nb::typed<nb::list, nb::str> to_list(std::span<const std::string> texts) {
  nb::list list;
  for (const std::string& text : texts)
    list.append(nb::steal(PyUnicode_DecodeUTF8(text.data(), static_cast<Py_ssize_t>(text.size()), "surrogateescape")));
  return list;
}

/// Returns an array that Python owns, with its values still to be written.
template <typename T>
Array<T> new_array(std::initializer_list<std::size_t> shape) {
  std::size_t size = 1;
  for (const std::size_t extent : shape) size *= extent;
  auto buffer = std::make_unique<Buffer<T>>(std::max<std::size_t>(size, 1));
  T* data = buffer->data();
  return {data, shape,
          nb::capsule(buffer.release(), [](void* owned) noexcept { delete static_cast<Buffer<T>*>(owned); })};
}

template <typename T>
Array<T> copy_array(const T* values, std::initializer_list<std::size_t> shape) {
  Array<T> array = new_array<T>(shape);
  std::copy_n(values, array.size(), array.data());
  return array;
}

/// A batch of rows as NumPy arrays, in the form that a PyTorch module takes.
struct Batch {
  Batch(const ModuleInputs& inputs, const Rows& rows);

  Array<float> labels;
  Array<float> dense;
  Array<std::int64_t> keys;
  /// Each key's index in its vocabulary. It is unset without vocabularies.
  std::optional<Array<std::int64_t>> indices;
  std::optional<Array<float>> weights;
  std::vector<std::string> texts;
};

/// A preprocessing step's name, columns and argument.
using StepTuple = std::tuple<std::string, std::vector<std::string>, std::string>;
std::vector<StepTuple> to_python(const std::vector<StepOptions>& steps);
std::vector<StepOptions> from_python(const std::vector<StepTuple>& tuples);

/// Wraps a Python object so that any thread may drop the last reference.
inline std::shared_ptr<nb::object> shared(nb::object object) {
  return {new nb::object(std::move(object)), [](nb::object* held) {
            const nb::gil_scoped_acquire gil;
            delete held;
          }};
}

/// Returns the Arrow stream in a capsule, which still owns it.
arrow::Stream& stream_in(nb::handle capsule);

/// Returns how Python's messages refer to the option with this flag, such as "embedding_dim" for "--dim".
std::string python_spelling(std::string_view flag);

void bind_checkpoints(nb::module_& module);
void bind_cluster(nb::module_& module);
void bind_command(nb::module_& module);
void bind_sources(nb::module_& module);
void bind_joins(nb::module_& module);
void bind_stages(nb::module_& module);
void bind_data(nb::module_& module);
void bind_vocabularies(nb::module_& module);
/// Makes the engine use pyarrow wherever it needs Arrow.
void use_pyarrow();
void bind_models(nb::module_& module);
/// Adds to the class that `bind_models` has made.
void bind_captures(nb::module_& module);
void bind_recommendations(nb::module_& module);
void bind_serving(nb::module_& module);
void bind_graphs(nb::module_& module);
void bind_exports(nb::module_& module);
void bind_options(nb::module_& module);
void bind_exchange(nb::module_& module);
void bind_snapshots(nb::module_& module);
void bind_runs(nb::module_& module);
void bind_profiles(nb::module_& module);
void bind_searches(nb::module_& module);

}  // namespace shoal::python
