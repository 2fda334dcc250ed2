#include "model/model_folder.h"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/checks.h"
#include "base/cpu.h"
#include "base/parallel.h"
#include "base/safetensors.h"
#include "model/catalog.h"

namespace shoal {
namespace {

using Json = nlohmann::ordered_json;

constexpr std::string_view kFormat = "shoal-model";
constexpr int kVersion = 1;
constexpr const char* kManifest = "model.json";
constexpr const char* kLayersFile = "layers.safetensors";

std::string part_file(std::size_t index) { return fmt::format("table-{:05}.safetensors", index); }
std::string to_hex(std::uint64_t checksum) { return fmt::format("{:016x}", checksum); }

std::uint64_t checksum_of(const Json& entry) {
  const std::string digits = entry.at("xxh3");
  return std::strtoull(digits.c_str(), nullptr, 16);
}

Json columns_to_json(const FrozenModel& model) {
  Json columns = Json::array();
  std::size_t dense = 0;
  for (const Column& column : model.schema.columns) {
    Json entry = {{"name", column.name}, {"role", role_name(column.role)}};
    if (column.role == Role::kDense) {
      entry["mean"] = model.scaler.means[dense];
      entry["factor"] = model.scaler.factors[dense++];
    }
    columns.push_back(std::move(entry));
  }
  return columns;
}

/// All of the manifest that is not about files.
FrozenModel model_from_json(const Json& manifest) {
  FrozenModel model;
  for (const Json& entry : manifest.at("columns")) {
    const std::optional<Role> role = role_from_name(entry.at("role").get<std::string>());
    if (!role) throw InputError("a column has an unknown role.");
    model.schema.columns.push_back({entry.at("name"), *role});
    if (role == Role::kDense) {
      model.scaler.means.push_back(entry.at("mean"));
      model.scaler.factors.push_back(entry.at("factor"));
    }
  }
  model.schema.na = manifest.at("na");
  model.schema.named = manifest.at("named");
  const std::size_t dense = model.schema.count(Role::kDense);
  const std::size_t sparse = model.schema.count(Role::kSparse);
  if (model.schema.count(Role::kLabel) != 1 || dense + sparse == 0) throw InputError("it lacks a label or features.");
  const Json& options = manifest.at("model");
  model.options = {options.at("name"), options.at("dim"), options.at("hidden"), options.at("dropout")};
  model.network = make_network(model.options, dense, sparse);
  return model;
}

struct Manifest {
  struct Part {
    std::size_t rows;
    std::uint64_t checksum;
  };

  FrozenModel model;
  std::uint64_t layers_checksum = 0;
  std::vector<Part> parts;
};

Manifest read_manifest(const fs::path& path) {
  const MappedFile file(path);
  int version = 0;
  try {
    const Json json = Json::parse(file.bytes());
    if (json.at("format").get<std::string>() != kFormat) throw InputError("it is not a Shoal model.");
    version = json.at("version");
    if (version <= kVersion) {
      Manifest manifest{model_from_json(json), checksum_of(json.at("layers")), {}};
      for (const Json& part : json.at("table")) manifest.parts.push_back({part.at("rows"), checksum_of(part)});
      if (manifest.parts.empty()) throw InputError("its table has no parts.");
      return manifest;
    }
  } catch (const Json::exception& error) {
    throw InputError(fmt::format("{}: the file is damaged: {}", shown(path), printable(error.what())));
  } catch (const InputError& error) {
    throw InputError(fmt::format("{}: the file is damaged: {}", shown(path), error.what()));
  }
  throw InputError(fmt::format("{}: the model has format version {}, and this Shoal reads up to {}. Upgrade Shoal.",
                               shown(path), version, kVersion));
}

bool belongs_to_model(const fs::directory_entry& entry) {
  return entry.path().filename() == kManifest || entry.path().extension() == ".safetensors";
}

}  // namespace

bool is_model_folder(const fs::path& folder) {
  std::error_code ignored;
  return fs::exists(folder / kManifest, ignored);
}

void check_model_destination(const fs::path& folder, bool overwrite) {
  check_writable_folder(folder);
  std::error_code error;
  if (!fs::exists(folder, error) || fs::is_empty(folder, error)) return;
  if (!is_model_folder(folder) || !std::all_of(fs::directory_iterator(folder, error), {}, belongs_to_model)) {
    throw InputError(fmt::format("{}: holds files that are not a Shoal model's. Move them, or choose another folder.",
                                 shown(folder)));
  }
  if (!overwrite)
    throw InputError(fmt::format("{}: already holds a model. Pass --overwrite to replace it.", shown(folder)));
}

void save_model(const FrozenModel& model, const fs::path& folder, bool overwrite) {
  check_model_destination(folder, overwrite);
  Staged staged(folder);
  make_folder(staged.path(), folder);
  const auto write = [&](const std::string& name, const std::vector<TensorView>& tensors) {
    return to_hex(write_safetensors(File::create(staged.path() / name, folder / name), tensors));
  };

  std::vector<TensorView> layers;
  for (const Parameter& parameter : model.network->layout().parameters()) {
    layers.emplace_back(parameter.name, parameter.shape,
                        std::span(model.weights).subspan(parameter.offset, parameter.size));
  }
  const std::vector<FrozenTable::Part>& parts = model.table.parts();
  std::vector<Json> part_entries(parts.size());
  parallel_for(parts.size(), usable_cores(), [&](std::size_t i) {
    const std::size_t rows = parts[i].keys.size();
    const std::string checksum = write(
        part_file(i), {{"keys", {rows}, parts[i].keys}, {"weights", {rows, model.table.width()}, parts[i].weights}});
    part_entries[i] = {{"rows", rows}, {"xxh3", checksum}};
  });

  const ModelOptions& options = model.options;
  const Json manifest = {
      {"format", kFormat},
      {"version", kVersion},
      {"model",
       {{"name", options.name}, {"dim", options.dim}, {"hidden", options.hidden}, {"dropout", options.dropout}}},
      {"named", model.schema.named},
      {"na", model.schema.na},
      {"columns", columns_to_json(model)},
      {"layers", {{"xxh3", write(kLayersFile, layers)}}},
      {"table", part_entries},
  };
  File file = File::create(staged.path() / kManifest, folder / kManifest);
  file.write(manifest.dump(2) + "\n");
  file.sync();
  staged.commit();
}

FrozenModel load_model(const fs::path& folder) {
  Manifest manifest = read_manifest(folder / kManifest);
  FrozenModel& model = manifest.model;

  const SafetensorsFile layers(folder / kLayersFile, manifest.layers_checksum);
  model.weights.resize(model.network->layout().size());
  for (const Parameter& parameter : model.network->layout().parameters()) {
    std::ranges::copy(layers.floats(parameter.name, parameter.shape), model.weights.data() + parameter.offset);
  }

  const std::size_t width = model.network->table_width();
  std::vector<FrozenTable::Part> parts(manifest.parts.size());
  parallel_for(parts.size(), usable_cores(), [&](std::size_t i) {
    const auto [rows, checksum] = manifest.parts[i];
    const auto file = std::make_shared<SafetensorsFile>(folder / part_file(i), checksum);
    parts[i] = {file->integers("keys", {rows}), file->floats("weights", {rows, width}), file};
    if (!FrozenTable::is_valid_part(parts[i].keys, i, parts.size())) {
      throw InputError(
          fmt::format("{}: the file is damaged: its keys are out of place.", shown(folder / part_file(i))));
    }
  });
  model.table = FrozenTable(width, std::move(parts));
  return std::move(model);
}

}  // namespace shoal
