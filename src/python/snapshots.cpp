#include <algorithm>

#include "base/random.h"
#include "python/bindings.h"
#include "shoal/error.h"
#include "state/snapshot.h"

// These bindings let a module's trainable move state between the engine's parts of a snapshot and PyTorch's. Arrays
// have the weights and each of the optimizer's vectors along their first axis.

namespace shoal::python {
namespace {

template <typename Saved>
std::vector<std::string> names_of(const std::vector<Saved>& all) {
  std::vector<std::string> names(all.size());
  std::ranges::transform(all, names.begin(), &Saved::name);
  return names;
}

template <typename Saved>
Saved take(std::vector<Saved>& all, const std::string& name) {
  const auto found = std::ranges::find(all, name, &Saved::name);
  if (found == all.end()) throw InputError("the checkpoint lacks " + name + ".");
  Saved saved = std::move(*found);
  all.erase(found);
  return saved;
}

Shape shape_of(const Input<float>& values) { return {values.shape_ptr(), values.shape_ptr() + values.ndim()}; }

Array<float> take_layer(Snapshot& snapshot, const std::string& name) {
  const SavedTensor tensor = take(snapshot.layers, name);
  return copy_array(tensor.values.data(), {tensor.shape[0], tensor.values.size() / tensor.shape[0]});
}

/// Removes a table whose ids are the numbers below `rows` from the snapshot, and returns it as a dense array.
Array<float> take_table(Snapshot& snapshot, const std::string& name, std::size_t rows) {
  const SavedTable table = take(snapshot.tables, name);
  if (table.extra > 0) throw InputError("the state of " + name + " is one that only shards and servers keep.");
  const std::size_t width = table.width;
  Array<float> values = new_array<float>({table.vectors, rows * width});
  std::fill_n(values.data(), values.size(), 0.0F);
  table.read(ReadMode::kAll, [&](const Page& page) {
    const float* next = page.weights.data();
    for (const std::uint64_t key : page.keys) {
      if (unmix(key) >= rows) throw InputError("the checkpoint's " + name + " has more rows than the module's.");
      for (std::size_t vector = 0; vector < table.vectors; ++vector, next += width)
        std::copy_n(next, width, values.data() + (vector * rows + unmix(key)) * width);
    }
  });
  return values;
}

void put_table(Snapshot& snapshot, const std::string& name, const Input<float>& values) {
  const auto [vectors, rows, width] = std::tuple(values.shape(0), values.shape(1), values.shape(2));
  const auto storage = std::make_shared<std::pair<Buffer<std::uint64_t>, Buffer<float>>>(rows, values.size());
  float* next = storage->second.data();
  for (std::size_t row = 0; row < rows; ++row) {
    storage->first[row] = mix(row);
    for (std::size_t vector = 0; vector < vectors; ++vector)
      next = std::copy_n(values.data() + (vector * rows + row) * width, width, next);
  }
  snapshot.tables.push_back({name, width, vectors, std::nullopt, [storage](ReadMode /*reading*/, const PageSink& use) {
                               use({storage->first, storage->second});
                             }});
}

}  // namespace

void bind_snapshots(nb::module_& module) {
  nb::class_<Snapshot>(module, "Snapshot")
      .def_ro("steps", &Snapshot::steps)
      .def_prop_ro("layers", [](const Snapshot& snapshot) { return names_of(snapshot.layers); })
      .def_prop_ro("tables", [](const Snapshot& snapshot) { return names_of(snapshot.tables); })
      .def_prop_rw(
          "first_learner", [](const Snapshot& snapshot) { return to_bytes(snapshot.worker_states.at(0)); },
          [](Snapshot& snapshot, const nb::bytes& state) { snapshot.worker_states.at(0) = text_of(state); })
      .def("take_layer", take_layer, "name"_a)
      .def("take_table", take_table, "name"_a, "rows"_a)
      .def(
          "put_layer",
          [](Snapshot& snapshot, const std::string& name, const Input<float>& values) {
            snapshot.layers.push_back({name, shape_of(values), {values.data(), values.data() + values.size()}});
          },
          "name"_a, "values"_a)
      .def("put_table", put_table, "name"_a, "values"_a);
}

}  // namespace shoal::python
