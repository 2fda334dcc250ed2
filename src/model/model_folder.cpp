#include "model/model_folder.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/cpu.h"
#include "base/parallel.h"
#include "embedding/table_file.h"
#include "model/catalog.h"
#include "model/manifest.h"
#include "shoal/error.h"

namespace shoal {
namespace {

std::string part_file(std::size_t index) { return fmt::format("table-{:05}.safetensors", index); }

struct PartEntry {
  std::size_t rows;
  std::uint64_t checksum;
};

FrozenTable load_table(const fs::path& folder, const std::vector<PartEntry>& entries, std::size_t width) {
  std::vector<FrozenTable::Part> parts(entries.size());
  parallel_for(parts.size(), usable_cores(), [&](std::size_t i) {
    const auto [rows, checksum] = entries[i];
    parts[i] = map_part({folder / part_file(i), checksum}, rows, width, true);
    if (!FrozenTable::is_valid_part(parts[i].keys, i, parts.size())) {
      throw InputError(
          fmt::format("{}: the file is damaged: its keys are out of place.", shown(folder / part_file(i))));
    }
  });
  return {width, std::move(parts)};
}

}  // namespace

void save_model(const FrozenModel& model, const fs::path& folder, bool overwrite) {
  ModelWriter writer(folder, overwrite);
  std::vector<TensorView> layers;
  for (const Parameter& parameter : model.network->layout().parameters()) {
    layers.emplace_back(parameter.name, parameter.shape,
                        std::span(model.weights).subspan(parameter.offset, parameter.size));
  }
  const std::vector<FrozenTable::Part>& parts = model.table.parts();
  std::vector<Json> part_entries(parts.size());
  parallel_for(parts.size(), usable_cores(), [&](std::size_t i) {
    const std::size_t rows = parts[i].keys.size();
    const std::vector<TensorView> tensors = {{"keys", {rows}, parts[i].keys},
                                             {"weights", {rows, model.table.width()}, parts[i].weights}};
    const std::optional<FrozenTable::Stored>& spooled = parts[i].spooled;
    const std::optional<Json> linked =
        spooled ? writer.link(part_file(i), spooled->path, spooled->checksum) : std::nullopt;
    part_entries[i] = linked ? *linked : writer.write(part_file(i), tensors);
    part_entries[i]["rows"] = rows;
  });
  const ModelOptions& options = model.options;
  writer.commit(
      model.schema, model.preprocessor,
      {{"model",
        {{"name", options.name}, {"dim", options.dim}, {"hidden", options.hidden}, {"dropout", options.dropout}}},
       {"layers", writer.write(kLayersFile, layers)},
       {"table", part_entries}});
}

FrozenModel load_model(const fs::path& folder) {
  FrozenModel model;
  std::uint64_t layers_checksum = 0;
  std::vector<PartEntry> parts;
  Manifest manifest = read_manifest(folder, [&](const Manifest& common, const Json& json) {
    if (common.is_module) return;
    const Json& options = json.at("model");
    model.options = {options.at("name"), options.at("dim"), options.at("hidden"), options.at("dropout")};
    model.network = make_network(model.options, common.schema);
    layers_checksum = checksum_of(json.at("layers"));
    for (const Json& part : json.at("table")) parts.push_back({part.at("rows"), checksum_of(part)});
    if (parts.empty()) throw InputError("its table has no parts.");
  });
  if (manifest.is_module) {
    throw InputError(fmt::format(
        "{}: holds a PyTorch module, whose code is not stored. Open it in Python, with shoal.load(folder, module).",
        shown(folder)));
  }
  model.schema = std::move(manifest.schema);
  model.preprocessor = std::move(manifest.preprocessor);

  const SafetensorsFile layers(folder / kLayersFile, layers_checksum);
  // A damaged manifest may describe more weights than any memory holds.
  for (const Parameter& parameter : model.network->layout().parameters())
    layers.floats(parameter.name, parameter.shape);
  model.weights.resize(model.network->layout().size());
  for (const Parameter& parameter : model.network->layout().parameters()) {
    std::ranges::copy(layers.floats(parameter.name, parameter.shape), model.weights.data() + parameter.offset);
  }
  model.table = load_table(folder, parts, model.network->table_width());
  return model;
}

}  // namespace shoal
