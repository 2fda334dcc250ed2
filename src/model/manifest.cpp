#include "model/manifest.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/hash.h"
#include "base/text.h"
#include "shoal/error.h"

namespace shoal {
namespace {

constexpr std::string_view kFormat = "shoal-model";
constexpr int kVersion = 1;
constexpr const char* kManifest = "model.json";

Json file_entry(std::uint64_t checksum) { return {{"xxh3", in_hex(checksum)}}; }

Json columns_to_json(const Schema& schema, const Scaler& scaler) {
  Json columns = Json::array();
  std::size_t dense = 0;
  for (const Column& column : schema.columns) {
    Json entry = {{"name", column.name}, {"role", role_name(column.role)}};
    if (column.role == Role::kDense) {
      entry["mean"] = scaler.means[dense];
      entry["factor"] = scaler.factors[dense++];
    }
    columns.push_back(std::move(entry));
  }
  return columns;
}

Manifest manifest_from_json(const Json& json) {
  Manifest manifest{.is_module = json.at("model").at("name").get<std::string>() == kModuleName};
  Schema& schema = manifest.schema;
  for (const Json& entry : json.at("columns")) {
    const std::optional<Role> role = role_from_name(entry.at("role").get<std::string>());
    if (!role) throw InputError("a column has an unknown role.");
    schema.columns.push_back({entry.at("name"), *role});
    if (role == Role::kDense) {
      manifest.scaler.means.push_back(entry.at("mean"));
      manifest.scaler.factors.push_back(entry.at("factor"));
    }
  }
  manifest.scaler.enabled = json.at("scaled");
  schema.na = json.at("na");
  schema.named = json.at("named");
  if (schema.count(Role::kLabel) != 1 || schema.count(Role::kDense) + schema.count(Role::kSparse) == 0) {
    throw InputError("it lacks a label or features.");
  }
  return manifest;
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

ModelWriter::ModelWriter(const fs::path& folder, bool overwrite) : folder_(folder), staged_(folder) {
  check_model_destination(folder, overwrite);
  make_folder(staged_.path(), folder);
}

Json ModelWriter::write(const std::string& name, std::span<const TensorView> tensors) const {
  return file_entry(write_safetensors(File::create(staged_.path() / name, folder_ / name), tensors));
}

Json ModelWriter::write(const std::string& name, std::string_view bytes) const {
  File file = File::create(staged_.path() / name, folder_ / name);
  file.write(bytes);
  file.sync();
  return file_entry(hash_bytes(bytes));
}

std::optional<Json> ModelWriter::link(const std::string& name, const fs::path& path, std::uint64_t checksum) const {
  std::error_code error;
  fs::create_hard_link(path, staged_.path() / name, error);
  return error ? std::nullopt : std::optional(file_entry(checksum));
}

void ModelWriter::commit(const Schema& schema, const Scaler& scaler, const Json& entries) {
  Json manifest = {{"format", kFormat}, {"version", kVersion},      {"named", schema.named},
                   {"na", schema.na},   {"scaled", scaler.enabled}, {"columns", columns_to_json(schema, scaler)}};
  manifest.update(entries);
  write(kManifest, manifest.dump(2) + "\n");
  staged_.commit();
}

Manifest read_manifest(const fs::path& folder, const std::function<void(const Manifest&, const Json&)>& read_entries) {
  const fs::path path = folder / kManifest;
  const MappedFile file(path);
  int version = 0;
  try {
    const Json json = Json::parse(file.bytes());
    if (json.at("format").get<std::string>() != kFormat) throw InputError("it is not a Shoal model.");
    version = json.at("version");
    if (version <= kVersion) {
      Manifest manifest = manifest_from_json(json);
      read_entries(manifest, json);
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

std::uint64_t checksum_of(const Json& entry) {
  return std::strtoull(entry.at("xxh3").get<std::string>().c_str(), nullptr, 16);
}

}  // namespace shoal
