#include "state/checkpoint.h"

#include <fmt/format.h>

#include "base/atomic_files.h"
#include "base/checks.h"
#include "base/hash.h"
#include "base/json.h"
#include "base/json_checksum.h"
#include "base/report.h"
#include "base/text.h"
#include "state/checkpoint_format.h"
#include "state/parity.h"

namespace shoal {
namespace {

Json read_manifest_at(const fs::path& path) {
  const LoadedFile file(path);
  const std::string_view text = file.bytes();
  if (!matches_own_checksum(text)) throw_damaged(path, kWrongChecksum);
  Json manifest = Json::accept(text) ? parse_json<Json>(text) : Json();
  if (!manifest.is_object() || manifest["format"] != kCheckpointFormat || !manifest["version"].is_number_integer())
    throw_damaged(path, "it is not a checkpoint of Shoal's");
  if (manifest["version"] > kCheckpointVersion)
    throw_later_format(shown(path) + ": the checkpoint", manifest["version"].dump(), kCheckpointVersion);
  return manifest;
}

/// Calls `use` with a file of a checkpoint or, if that is a placeholder, with a copy from the store.
void with_file(const fs::path& folder, const std::string& name, const PageStore* store,
               const std::function<void(const fs::path&)>& use) {
  if (store == nullptr || shard_of_file(name) == 0 || !is_placeholder(folder / name)) return use(folder / name);
  const std::unique_ptr<StagedPath> scratch = make_scratch_folder("");
  if (!store->download(name_in_store(folder, name), scratch->path() / "page"))
    throw_damaged(folder / name, "the object store does not have it");
  use(scratch->path() / "page");
}

}  // namespace

bool Checkpoint::is_in(const fs::path& folder) {
  std::error_code ignored;
  return fs::exists(folder / kCheckpointManifest, ignored);
}

Checkpoint Checkpoint::open(const fs::path& folder, const Context& context, const CheckpointAccess& access) {
  try {
    Checkpoint checkpoint(folder, read_manifest_at(folder / kCheckpointManifest), access.store);
    checkpoint.has_deferred_checks_ = access.defers_checks;
    for (const auto& [name, checksum] : checkpoint.entry("files").items()) {
      throw_if_cancelled(context);
      if (leads_outside(name)) throw_damaged(folder / kCheckpointManifest, "it names a file outside its folder");
      if (access.defers_checks && shard_of_file(name) > 0) continue;
      std::uint64_t found = 0;
      with_file(folder, name, access.store.get(), [&](const fs::path& path) { found = checksum_of_file(path); });
      if (checksum == in_hex(found)) continue;
      if (!rebuild_from_parity(folder, checkpoint.manifest_.value(kParityKey, Json::object()), name, checksum))
        throw_damaged(folder / name, kWrongChecksum);
      warn(context,
           fmt::format("{}: the file is damaged, and has been rebuilt from its parity.", shown(folder / name)));
    }
    return checkpoint;
  } catch (const NotFoundError& error) {
    throw DamagedCheckpoint(error.message());
  }
}

Json Checkpoint::read_entry(const char* key) const {
  Json whole = Json::object({{key, entry(key)}});
  const Json pieces = manifest_.value(kPiecesKey, Json::object());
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
  return manifest_.contains(kUserKey) ? std::optional(folder_ / kUserKey) : std::nullopt;
}

Snapshot Checkpoint::snapshot() const {
  Snapshot snapshot{.steps = steps(), .has_average = manifest_.contains(kAverageKey)};
  const SafetensorsFile layers(folder_ / kLayersFile, std::nullopt);
  for (const auto& [name, shape] : entry("layers").items()) {
    const std::span<const float> values = layers.floats(name, shape);
    snapshot.layers.push_back({name, shape, {values.begin(), values.end()}});
  }
  for (std::size_t worker = 0; worker < entry("workers"); ++worker)
    snapshot.worker_states.emplace_back(LoadedFile(folder_ / worker_file(worker)).bytes());
  for (const Json& table : entry("tables")) {
    const auto read = [folder = folder_, store = store_, table](ReadMode /*read_mode*/, const PageSink& use) {
      for (const Json& page : table.at("pages")) {
        with_file(folder, page.at("file"), store.get(),
                  [&](const fs::path& path) { read_page(path, table, page.at("rows"), use); });
      }
    };
    snapshot.tables.push_back({table.at("name"), table.at("width"), table.at("vectors"),
                               from_hex(table.at("seed").get<std::string>()), read,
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
    for (const Json& page : table.at("pages")) {
      if (store_ && is_placeholder(folder_ / page.at("file").get<std::string>())) return false;
      (page.at("extension") == 0 ? first_rows : later_rows) += page.at("rows").get<std::uint64_t>();
    }
  }
  return later_rows <= first_rows;
}

}  // namespace shoal
