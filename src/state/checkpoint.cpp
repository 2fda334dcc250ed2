#include "state/checkpoint.h"

#include <fmt/format.h>

#include <bit>

#include "base/hash.h"
#include "base/json.h"
#include "base/json_checksum.h"
#include "base/report.h"
#include "base/text.h"
#include "state/parity.h"

namespace shoal {
namespace {

constexpr std::string_view kFormat = "shoal-checkpoint";
constexpr int kVersion = 4;
constexpr const char* kManifest = "checkpoint.json";
constexpr std::string_view kModelPrefix = "model/";
constexpr const char* kUser = "user";
constexpr const char* kPieces = "pieces";
constexpr const char* kParity = "parity";
constexpr std::string_view kWrongChecksum = "its checksum is not the one that was saved";

std::string learner_file(std::size_t worker) { return fmt::format("worker-{}.safetensors", worker); }

Shape shape_of_page(const Json& table, std::size_t rows) {
  const auto [vectors, width] = std::pair<std::size_t, std::size_t>(table.at("vectors"), table.at("width"));
  if (!table.contains("extra")) return {rows, vectors, width};
  return {rows, vectors * width + table["extra"].get<std::size_t>()};
}

[[noreturn]] void throw_damaged(const fs::path& file, std::string_view fault) {
  throw DamagedCheckpoint(fmt::format("{}: the file is damaged: {}.", shown(file), fault));
}

bool leads_outside(const fs::path& name) {
  return name.is_absolute() || std::find(name.begin(), name.end(), "..") != name.end();
}

Json read_manifest_at(const fs::path& path) {
  const LoadedFile file(path);
  const std::string_view text = file.bytes();
  if (!matches_own_checksum(text)) throw_damaged(path, kWrongChecksum);
  Json manifest = Json::accept(text) ? parse_json<Json>(text) : Json();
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
      if (checksum == in_hex(checksum_of_file(folder / name))) continue;
      if (!checkpoint.rebuild(name)) throw_damaged(folder / name, kWrongChecksum);
      warn(context,
           fmt::format("{}: the file is damaged, and has been rebuilt from its parity.", shown(folder / name)));
    }
    return checkpoint;
  } catch (const NotFoundError& error) {
    throw DamagedCheckpoint(error.message());
  }
}

bool Checkpoint::rebuild(const std::string& name) const {
  const Json groups = manifest_.value(kParity, Json::object());
  for (const auto& [parity, sizes] : groups.items()) {
    if (!sizes.contains(name)) continue;
    std::vector<fs::path> sources = {folder_ / parity};
    for (const auto& [other, size] : sizes.items()) {
      if (other != name) sources.push_back(folder_ / other);
    }
    try {
      // The damaged file is replaced, not written to, because it has other names, perhaps in a model's folder.
      StagedPath staged(folder_ / name);
      write_parity(sources, std::min(sizes[name].get<std::uint64_t>(), File::open(sources[0]).size()),
                   File::create(staged.path(), folder_ / name));
      if (entry("files").at(name) != in_hex(checksum_of_file(staged.path()))) return false;
      staged.commit();
      return true;
    } catch (const Error&) {
      return false;
    }
  }
  return false;
}

Json Checkpoint::read_entry(const char* key) const {
  Json whole = Json::object({{key, entry(key)}});
  const Json pieces = manifest_.value(kPieces, Json::object());
  for (const auto& [place, names] : pieces.items()) {
    if (!place.starts_with(fmt::format("/{}", key))) continue;
    std::string text;
    for (const Json& name : names) text += LoadedFile(folder_ / name.get<std::string>()).bytes();
    whole[Json::json_pointer(place)] = Json::parse(text);
  }
  return std::move(whole[key]);
}

Checkpoint Checkpoint::link_model_into(const fs::path& folder) const {
  make_folder(folder / kModelPrefix, folder);
  for (const auto& [name, checksum] : entry("files").items()) {
    if (name.starts_with(kModelPrefix)) link_file(folder_ / name, folder / name, folder / name);
  }
  return {folder, manifest_};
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
    snapshot.learners.emplace_back(LoadedFile(folder_ / learner_file(worker)).bytes());
  for (const Json& table : entry("tables")) {
    const auto read = [folder = folder_, table](ReadMode /*read_mode*/, const PageSink& use) {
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

CheckpointWriter::CheckpointWriter(const fs::path& folder, const Snapshot& snapshot, const Checkpoint* previous)
    : folder_(folder), previous_(previous), staged_(folder), manifest_{{"format", kFormat},
                                                                       {"version", 1},
                                                                       {"steps", snapshot.steps},
                                                                       {"layers", Json::object()},
                                                                       {"tables", Json::array()},
                                                                       {"workers", snapshot.learners.size()},
                                                                       {"files", Json::object()}} {
  make_folder(staged_.path(), folder);
  std::vector<TensorView> tensors;
  for (const SavedTensor& tensor : snapshot.layers) {
    tensors.emplace_back(tensor.name, tensor.shape, tensor.values);
    manifest_["layers"][tensor.name] = tensor.shape;
  }
  manifest_["files"][kLayersFile] = in_hex(write_safetensors(create(kLayersFile), tensors));
  for (std::size_t worker = 0; worker < snapshot.learners.size(); ++worker) {
    manifest_["files"][learner_file(worker)] =
        in_hex(write_and_sync(create(learner_file(worker)), {snapshot.learners[worker]}));
  }
}

void CheckpointWriter::require_version(int version) {
  manifest_["version"] = std::max(version, manifest_["version"].get<int>());
}

bool CheckpointWriter::previous_has(const std::string& name, const Json& checksum) const {
  return previous_ != nullptr && previous_->entry("files").value(name, Json()) == checksum;
}

void CheckpointWriter::take_over(const Checkpoint& other, const std::string& name) {
  link_file(other.folder_ / name, staged_.path() / name, folder_ / name);
  manifest_["files"][name] = other.entry("files").at(name);
  shared_.insert(name);
}

void CheckpointWriter::add_table(const SavedTable& table, ReadMode read_mode) {
  Json entry = {{"name", table.name},       {"width", table.width},
                {"vectors", table.vectors}, {"seed", in_hex(table.seed.value_or(0))},
                {"extensions", 0},          {"pages", Json::array()}};
  if (table.extra > 0) entry["extra"] = table.extra;
  if (table.extra > 0) require_version(2);
  if (table.loses_rows) entry["capped"] = true;
  if (read_mode == ReadMode::kChanges) {
    entry = previous_->entry("tables").at(manifest_["tables"].size());
    entry["extensions"] = entry["extensions"].get<int>() + 1;
    for (const Json& page : entry["pages"]) take_over(*previous_, page.at("file"));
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

void CheckpointWriter::add_users_files(const std::map<std::string, std::string>& files, std::string_view notes) {
  require_version(3);
  add_growing_entry(fmt::format("/{}", kUser), notes);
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

void CheckpointWriter::add_growing_entry(const std::string& place, std::string_view text) {
  constexpr std::size_t kLeastPieceBytes = 16U << 10U;
  const Json::json_pointer pointer(place);
  manifest_[pointer] = text.size() < kLeastPieceBytes ? Json::parse(text) : Json();
  if (text.size() < kLeastPieceBytes) return;
  require_version(4);
  // The sizes of the pieces are the binary digits of the text's size. So there are few, and the large ones seldom
  // change.
  for (std::size_t start = 0; start < text.size();) {
    const std::size_t left = text.size() - start;
    const std::string_view piece = text.substr(start, left < kLeastPieceBytes ? left : std::bit_floor(left));
    const std::string name = fmt::format("{}-{:010}.txt", pointer.back(), start);
    const std::string checksum = in_hex(hash_bytes(piece));
    if (previous_has(name, checksum)) {
      take_over(*previous_, name);
    } else {
      write_and_sync(create(name), {piece});
      manifest_["files"][name] = checksum;
    }
    manifest_[kPieces][place].push_back(name);
    start += piece.size();
  }
}

/// One fault in a shared file would ruin all the checkpoints that are kept, so each such file is covered by a parity.
void CheckpointWriter::add_parity() {
  std::set<std::string> uncovered = shared_;
  const Json earlier = previous_ != nullptr ? previous_->manifest_.value(kParity, Json::object()) : Json::object();
  for (const auto& [parity, sizes] : earlier.items()) {
    bool still_holds = true;
    for (const auto& [name, size] : sizes.items())
      still_holds = still_holds && shared_.contains(name) && previous_has(name, manifest_["files"][name]);
    if (!still_holds) continue;
    link_file(previous_->folder_ / parity, staged_.path() / parity, folder_ / parity);
    manifest_[kParity][parity] = sizes;
    for (const auto& [name, size] : sizes.items()) uncovered.erase(name);
  }
  // Pages, the model and each growing entry are replaced at different times, so they do not share a parity.
  std::map<std::string, std::vector<std::string>> kinds;
  for (const std::string& name : uncovered) kinds[name.substr(0, name.find_first_of("-/"))].push_back(name);
  for (const auto& [kind, names] : kinds) add_parity_of(names);
}

void CheckpointWriter::add_parity_of(const std::vector<std::string>& names) {
  const std::string parity = fs::path(names[0].substr(0, names[0].find('/'))).replace_extension(".parity");
  std::vector<fs::path> paths;
  std::uint64_t most_bytes = 0;
  for (const std::string& name : names) {
    const std::uint64_t bytes = File::open(paths.emplace_back(staged_.path() / name)).size();
    manifest_[kParity][parity][name] = bytes;
    most_bytes = std::max(most_bytes, bytes);
  }
  const std::vector<std::uint64_t> checksums = write_parity(paths, most_bytes, create(parity));
  for (std::size_t i = 0; i < names.size(); ++i) {
    if (manifest_["files"][names[i]] != in_hex(checksums[i]))
      throw_damaged((previous_ != nullptr ? previous_->folder_ : folder_) / names[i], kWrongChecksum);
  }
}

Checkpoint CheckpointWriter::commit(const std::function<void()>& before) {
  add_parity();
  write_and_sync(create(kManifest), {with_own_checksum(manifest_.dump(2, ' ', false, Json::error_handler_t::replace))});
  // Someone who clears the folder of checkpoints may have deleted a part of this one.
  for (const auto& [name, checksum] : manifest_["files"].items()) File::open(staged_.path() / name);
  before();
  staged_.commit();
  return {folder_, std::move(manifest_)};
}

}  // namespace shoal
