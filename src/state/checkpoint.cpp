#include "state/checkpoint.h"

#include <fmt/format.h>

#include <set>

#include "base/hash.h"
#include "base/report.h"
#include "base/text.h"

namespace shoal {
namespace {

constexpr std::string_view kFormat = "shoal-checkpoint";
constexpr int kVersion = 3;
constexpr const char* kManifest = "checkpoint.json";
constexpr std::string_view kModelPrefix = "model/";
constexpr const char* kUser = "user";

std::string learner_file(std::size_t worker) { return fmt::format("worker-{}.safetensors", worker); }

Shape shape_of_page(const Json& table, std::size_t rows) {
  const auto [vectors, width] = std::pair<std::size_t, std::size_t>(table.at("vectors"), table.at("width"));
  if (!table.contains("extra")) return {rows, vectors, width};
  return {rows, vectors * width + table["extra"].get<std::size_t>()};
}

/// The manifest's last entry is the checksum of all text before it.
constexpr std::string_view kSeal = ",\n  \"xxh3\": \"";

std::string sealed(std::string_view text) {
  return fmt::format("{}{}{}\"\n}}\n", text, kSeal, in_hex(hash_bytes(text)));
}

[[noreturn]] void throw_damaged(const fs::path& file, std::string_view fault) {
  throw DamagedCheckpoint(fmt::format("{}: the file is damaged: {}.", shown(file), fault));
}

bool leads_outside(const fs::path& name) {
  return name.is_absolute() || std::find(name.begin(), name.end(), "..") != name.end();
}

Json read_manifest_at(const fs::path& path) {
  const MappedFile file(path);
  const std::string_view text = file.bytes();
  if (text != sealed(text.substr(0, text.rfind(kSeal))))
    throw_damaged(path, "its checksum is not the one that was saved");
  Json manifest = Json::parse(text, nullptr, false);
  if (!manifest.is_object() || manifest["format"] != kFormat || !manifest["version"].is_number_integer())
    throw_damaged(path, "it is not a checkpoint of Shoal's");
  if (manifest["version"] > kVersion) {
    throw InputError(
        fmt::format("{}: the checkpoint has format version {}, and this Shoal reads up to {}. Upgrade Shoal.",
                    shown(path), manifest["version"].dump(), kVersion));
  }
  return manifest;
}

}  // namespace

bool Checkpoint::is_in(const fs::path& folder) {
  std::error_code ignored;
  return fs::exists(folder / kManifest, ignored);
}

Checkpoint Checkpoint::open(const fs::path& folder, const Context& context) {
  try {
    Checkpoint checkpoint(folder, read_manifest_at(folder / kManifest));
    for (const auto& [name, checksum] : checkpoint.entry("files").items()) {
      throw_if_cancelled(context);
      if (leads_outside(name)) throw_damaged(folder / kManifest, "it names a file outside its folder");
      if (checksum != in_hex(checksum_of_file(folder / name)))
        throw_damaged(folder / name, "its checksum is not the one that was saved");
    }
    return checkpoint;
  } catch (const NotFoundError& error) {
    throw DamagedCheckpoint(error.what());
  }
}

std::optional<fs::path> Checkpoint::model() const {
  return entry("files").contains("model/model.json") ? std::optional(folder_ / "model") : std::nullopt;
}

std::optional<fs::path> Checkpoint::users_files() const {
  return manifest_.contains(kUser) ? std::optional(folder_ / kUser) : std::nullopt;
}

Snapshot Checkpoint::snapshot() const {
  Snapshot snapshot{.steps = steps()};
  const SafetensorsFile layers(folder_ / kLayersFile, std::nullopt);
  for (const auto& [name, shape] : entry("layers").items()) {
    const std::span<const float> values = layers.floats(name, shape);
    snapshot.layers.push_back({name, shape, {values.begin(), values.end()}});
  }
  for (std::size_t worker = 0; worker < entry("workers"); ++worker)
    snapshot.learners.emplace_back(MappedFile(folder_ / learner_file(worker)).bytes());
  for (const Json& table : entry("tables")) {
    const auto read = [folder = folder_, table](Reading /*reading*/, const PageSink& use) {
      for (const Json& page : table.at("pages")) {
        const SafetensorsFile file(folder / page.at("file").get<std::string>(), std::nullopt);
        const std::size_t rows = page.at("rows");
        use({file.integers("keys", {rows}), file.floats("values", shape_of_page(table, rows))});
      }
    };
    snapshot.tables.push_back({table.at("name"), table.at("width"), table.at("vectors"),
                               std::stoull(table.at("seed").get<std::string>(), nullptr, 16), read,
                               table.value<std::size_t>("extra", 0)});
  }
  return snapshot;
}

bool Checkpoint::can_be_extended() const {
  constexpr std::size_t kMostExtensions = 32;
  std::uint64_t first_rows = 0;
  std::uint64_t later_rows = 0;
  for (const Json& table : entry("tables")) {
    if (table.at("extensions") >= kMostExtensions || table.contains("capped")) return false;
    for (const Json& page : table.at("pages"))
      (page.at("extension") == 0 ? first_rows : later_rows) += page.at("rows").get<std::uint64_t>();
  }
  return later_rows <= first_rows;
}

CheckpointWriter::CheckpointWriter(const fs::path& folder, const Snapshot& snapshot)
    : folder_(folder), staged_(folder), manifest_{{"format", kFormat},       {"version", 1},
                                                  {"steps", snapshot.steps}, {"layers", Json::object()},
                                                  {"tables", Json::array()}, {"workers", snapshot.learners.size()},
                                                  {"files", Json::object()}} {
  make_folder(staged_.path(), folder);
  std::vector<TensorView> tensors;
  for (const SavedTensor& tensor : snapshot.layers) {
    tensors.emplace_back(tensor.name, tensor.shape, tensor.values);
    manifest_["layers"][tensor.name] = tensor.shape;
  }
  manifest_["files"][kLayersFile] = in_hex(write_safetensors(create(kLayersFile), tensors));
  for (std::size_t worker = 0; worker < snapshot.learners.size(); ++worker)
    manifest_["files"][learner_file(worker)] = in_hex(write(learner_file(worker), snapshot.learners[worker]));
}

std::uint64_t CheckpointWriter::write(const std::string& name, std::string_view bytes) const {
  File file = create(name);
  file.write(bytes);
  file.sync();
  return hash_bytes(bytes);
}

void CheckpointWriter::take_over(const Checkpoint& other, const std::string& name) {
  link_file(other.folder_ / name, staged_.path() / name, folder_ / name);
  manifest_["files"][name] = other.entry("files").at(name);
}

void CheckpointWriter::add_table(const SavedTable& table, const Checkpoint* base) {
  Json entry = {{"name", table.name},       {"width", table.width},
                {"vectors", table.vectors}, {"seed", in_hex(table.seed.value_or(0))},
                {"extensions", 0},          {"pages", Json::array()}};
  if (table.extra > 0) entry["extra"] = table.extra;
  if (table.extra > 0) manifest_["version"] = 2;
  if (table.loses_rows) entry["capped"] = true;
  if (base != nullptr) {
    entry = base->entry("tables").at(manifest_["tables"].size());
    entry["extensions"] = entry["extensions"].get<int>() + 1;
    for (const Json& page : entry["pages"]) take_over(*base, page.at("file"));
  }
  manifest_["tables"].push_back(std::move(entry));
}

void CheckpointWriter::add_page(const Page& page) {
  if (page.keys.empty()) return;
  Json& table = manifest_["tables"].back();
  const std::string name =
      fmt::format("table-{}-{:05}.safetensors", manifest_["tables"].size() - 1, table["pages"].size());
  const std::size_t rows = page.keys.size();
  const std::vector<TensorView> tensors = {{"keys", {rows}, page.keys},
                                           {"values", shape_of_page(table, rows), page.weights}};
  manifest_["files"][name] = in_hex(write_safetensors(create(name), tensors));
  table["pages"].push_back({{"file", name}, {"rows", rows}, {"extension", table["extensions"]}});
}

void CheckpointWriter::add_model(const std::function<void(const fs::path&)>& save) {
  const fs::path folder = staged_.path() / kModelPrefix;
  save(folder);
  std::vector<fs::path> files(fs::directory_iterator(folder), {});
  std::sort(files.begin(), files.end());
  for (const fs::path& file : files)
    manifest_["files"][std::string(kModelPrefix) + file.filename().native()] = in_hex(checksum_of_file(file));
}

void CheckpointWriter::add_model_of(const Checkpoint& other) {
  make_folder(staged_.path() / kModelPrefix, folder_);
  for (const auto& [name, checksum] : other.entry("files").items()) {
    if (name.starts_with(kModelPrefix)) take_over(other, name);
  }
  File::open_folder(staged_.path() / kModelPrefix).sync();
}

void CheckpointWriter::add_users_files(const std::map<std::string, std::string>& files, const Json& notes) {
  manifest_["version"] = 3;
  manifest_[kUser] = notes;
  make_folder(staged_.path() / kUser, folder_);
  std::set<fs::path> folders;
  for (const auto& [own_name, source] : files) {
    if (leads_outside(own_name)) throw InputError(fmt::format("{}: is outside its checkpoint.", shown(own_name)));
    const fs::path name = fs::path(kUser) / own_name;
    const fs::path path = staged_.path() / name;
    make_folder(path.parent_path(), folder_);
    link_file(source, path, folder_ / name);
    File::open(path).sync();
    manifest_["files"][name.native()] = in_hex(checksum_of_file(path));
    for (fs::path above = name.parent_path(); !above.empty(); above = above.parent_path()) folders.insert(above);
  }
  for (const fs::path& folder : folders) File::open_folder(staged_.path() / folder).sync();
}

Checkpoint CheckpointWriter::commit(const Json& entries, const std::function<void()>& before) {
  manifest_.update(entries);
  std::string text = manifest_.dump(2, ' ', false, Json::error_handler_t::replace);
  text.resize(text.rfind('\n'));
  write(kManifest, sealed(text));
  before();
  staged_.commit();
  return {folder_, std::move(manifest_)};
}

}  // namespace shoal
