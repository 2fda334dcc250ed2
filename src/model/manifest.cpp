#include "model/manifest.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/atomic_files.h"
#include "base/checks.h"
#include "base/hash.h"
#include "base/json.h"
#include "base/json_checksum.h"
#include "base/messages.h"
#include "base/text.h"
#include "prepare/joiner.h"
#include "prepare/target_statistics.h"
#include "shoal/error.h"

namespace shoal {
namespace {

constexpr std::string_view kFormat = "shoal-model";
constexpr int kVersion = 5;
constexpr int kFirstVersionWithChecksum = 4;
constexpr const char* kIdsFile = "ids.safetensors";
constexpr const char* kJoinsFile = "joins.safetensors";

Json file_entry(std::uint64_t checksum) { return {{"xxh3", in_hex(checksum)}}; }

Json write_joins(const Joins& joins, const ModelWriter& writer) {
  std::vector<TensorView> tensors;
  Json entry = joins.to_json(tensors);
  entry.update(writer.write(kJoinsFile, tensors));
  joins.throw_if_changed();
  return entry;
}

Json write_statistics(const TargetStatistics& statistics, const ModelWriter& writer) {
  const std::optional<FrozenTable::Stored>& spooled = statistics.spooled;
  const std::optional<Json> linked =
      spooled ? writer.link(kStatisticsFile, spooled->path, spooled->checksum) : std::nullopt;
  Json entry = statistics.to_json();
  entry.update(linked ? *linked : writer.write(kStatisticsFile, statistics.tensors()));
  statistics.throw_if_changed();
  return entry;
}

std::shared_ptr<const SafetensorsFile> open_file(const Json& entry, const fs::path& path) {
  return std::make_shared<const SafetensorsFile>(path, checksum_of(entry),
                                                 loading_for(static_cast<double>(File::open(path).size())));
}

std::shared_ptr<const Joins> load_joins(const Json& entry, const fs::path& path, const Schema& schema) {
  const std::shared_ptr<const SafetensorsFile> file = open_file(entry, path);
  const auto joins = std::make_shared<Joins>(Joins::from_json(entry, [&](const std::string& name, std::size_t size) {
    return IntegerArray{file->integers(name, {size}), file};
  }));
  joins->file = file;
  const Joiner suits_schema(schema, joins.get());
  return joins;
}

Manifest manifest_from_json(const Json& json, const fs::path& folder) {
  std::optional<SafetensorsFile> ids;
  if (json.contains("ids")) ids.emplace(folder / kIdsFile, checksum_of(json.at("ids")));
  auto [schema, preprocessor] = columns_from_json(json, ids ? &*ids : nullptr);
  if (!schema.joined_features().empty()) preprocessor.joins = load_joins(json.at("joins"), folder / kJoinsFile, schema);
  if (const auto entry = json.find("statistics"); entry != json.end()) {
    preprocessor.statistics = std::make_shared<const TargetStatistics>(
        TargetStatistics::load(*entry, schema, open_file(*entry, folder / kStatisticsFile)));
  }
  return {std::move(schema), std::move(preprocessor), json.at("model").at("name").get<std::string>() == kModuleName};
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
    throw InputError(format_message("{}: already holds a model. Pass {--overwrite} to replace it.", shown(folder)));
}

ModelWriter::ModelWriter(const fs::path& folder, bool overwrite) : folder_(folder), staged_(folder) {
  check_model_destination(folder, overwrite);
  make_folder(staged_.path(), folder);
}

Json ModelWriter::write(const std::string& name, std::span<const TensorView> tensors) const {
  return file_entry(write_safetensors(File::create(staged_.path() / name, folder_ / name), tensors));
}

Json ModelWriter::write(const std::string& name, std::string_view bytes) const {
  return file_entry(write_and_sync(File::create(staged_.path() / name, folder_ / name), {bytes}));
}

std::optional<Json> ModelWriter::link(const std::string& name, const fs::path& path, std::uint64_t checksum) const {
  std::error_code error;
  fs::create_hard_link(path, staged_.path() / name, error);
  return error ? std::nullopt : std::optional(file_entry(checksum));
}

void ModelWriter::commit(const Schema& schema, const Preprocessor& preprocessor, const Json& entries) {
  Json manifest = {{"format", kFormat}, {"version", kVersion}};
  std::vector<TensorView> ids;
  manifest.update(columns_to_json(schema, preprocessor, ids));
  if (!ids.empty()) manifest["ids"] = write(kIdsFile, ids);
  if (preprocessor.joins) manifest["joins"] = write_joins(*preprocessor.joins, *this);
  if (preprocessor.statistics) manifest["statistics"] = write_statistics(*preprocessor.statistics, *this);
  manifest.update(entries);
  write(kManifest, with_own_checksum(manifest.dump(2, ' ', false, Json::error_handler_t::replace)));
  staged_.commit();
}

Manifest read_manifest(const fs::path& folder, const std::function<void(const Manifest&, const Json&)>& read_entries) {
  const fs::path path = folder / kManifest;
  const LoadedFile file(path);
  const bool is_as_saved = matches_own_checksum(file.bytes());
  int version = 0;
  try {
    const Json json = parse_json<Json>(file.bytes(), {"version", "dim", "hidden", "slots", "ids", "size", "rows",
                                                      "bytes", "mask", "bottom", "cross_layers"});
    if (json.at("format").get<std::string>() != kFormat) throw InputError("it is not a Shoal model.");
    version = json.at("version");
    if (version <= kVersion) {
      // Damage may have lowered the version, so a checksum counts wherever there is one.
      if (!is_as_saved && (version >= kFirstVersionWithChecksum || json.contains("xxh3")))
        throw InputError("its checksum is not the one that was saved.");
      Manifest manifest = manifest_from_json(json, folder);
      manifest.checksum = hash_bytes(file.bytes());
      read_entries(manifest, json);
      return manifest;
    }
  } catch (const Json::exception& error) {
    throw InputError(fmt::format("{}: the file is damaged: {}", shown(path), printable(error.what())));
  } catch (const InputError& error) {
    throw InputError(format_message("{}: the file is damaged: {}", shown(path), error.message()));
  }
  throw_later_format(shown(path) + ": the model", version, kVersion,
                     is_as_saved ? "" : " If no later Shoal wrote it, the file is damaged.");
}

LoadMode loading_for(double bytes) {
  constexpr double kMostBytesToCopy = 256U << 20U;
  return bytes <= kMostBytesToCopy ? LoadMode::kCopy : LoadMode::kMap;
}

std::uint64_t checksum_of(const Json& entry) { return from_hex(entry.at("xxh3").get<std::string>()); }

}  // namespace shoal
