#include "state/snapshot.h"

namespace shoal {

std::string builtin_table_name(std::size_t table) { return table == 0 ? "table" : "table." + std::to_string(table); }

Snapshot Snapshot::of(const std::shared_ptr<const FrozenModel>& model) {
  Snapshot snapshot;
  for (const Parameter& parameter : model->network->layout().parameters()) {
    const float* first = model->weights.data() + parameter.offset;
    snapshot.layers.push_back({parameter.name, parameter.shape, {first, first + parameter.size}});
    Shape& shape = snapshot.layers.back().shape;
    shape.insert(shape.begin(), 1);
  }
  for (std::size_t i = 0; i < model->tables.size(); ++i) {
    snapshot.tables.push_back(
        {.name = builtin_table_name(i),
         .width = model->tables[i].width(),
         .read = [model, i](ReadMode /*read_mode*/, const PageSink& use) { model->tables[i].read(use); }});
  }
  return snapshot;
}

void Snapshot::write(Writer& message) const {
  message.put(steps).put(layers.size()).put(tables.size()).put(worker_states.size());
  for (const SavedTensor& tensor : layers)
    message.put_array(tensor.name).put_array(tensor.shape).put_array(tensor.values);
  for (const SavedTable& table : tables)
    message.put_array(table.name).put(table.width).put(table.vectors).put(table.seed).put(table.extra);
  for (const std::string& learner : worker_states) message.put_array(learner);
}

Snapshot Snapshot::read(Reader& message) {
  Snapshot snapshot{.steps = message.get<std::uint64_t>()};
  snapshot.layers.resize(message.get<std::size_t>());
  snapshot.tables.resize(message.get<std::size_t>());
  snapshot.worker_states.resize(message.get<std::size_t>());
  for (SavedTensor& tensor : snapshot.layers)
    tensor = {std::string(message.text()), message.vector<std::size_t>(), message.vector<float>()};
  for (SavedTable& table : snapshot.tables) {
    table = {std::string(message.text()),
             message.get<std::size_t>(),
             message.get<std::size_t>(),
             message.get<std::optional<std::uint64_t>>(),
             nullptr,
             message.get<std::size_t>()};
  }
  for (std::string& learner : snapshot.worker_states) learner = message.text();
  return snapshot;
}

}  // namespace shoal
