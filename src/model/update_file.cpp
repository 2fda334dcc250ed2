#include "model/update_file.h"

#include <fmt/format.h>

#include "base/atomic_files.h"
#include "base/checks.h"
#include "base/hash.h"
#include "embedding/table_file.h"
#include "model/layers_file.h"

namespace shoal {
namespace {

constexpr std::uint64_t kUpdateVersion = 1;
constexpr std::string_view kUpdatePrefix = "update-";

fs::path next_update(const fs::path& folder, const ModelVersion& version) {
  return folder / fmt::format("{}{:06}.safetensors", kUpdatePrefix, version.updates + 1);
}

std::string table_prefix(std::size_t table) { return fmt::format("table.{}.", table); }

}  // namespace

std::uint64_t write_update(const fs::path& folder, ModelVersion& version, const Network& network,
                           std::span<const float> weights, std::span<const FrozenTable> tables) {
  std::vector<std::uint64_t> rows;
  std::vector<TensorView> tensors = layer_tensors(network, weights);
  for (const FrozenTable& table : tables) {
    const std::vector<TensorView> own = tensors_of(table.parts()[0], table.shape(), table_prefix(rows.size()));
    // Wider types come first, which keeps all aligned.
    tensors.insert(tensors.begin(), own[0]);
    tensors.push_back(own[1]);
    rows.push_back(table.rows());
  }
  tensors.insert(tensors.begin(), {{"update.version", {1}, std::span(&kUpdateVersion, 1)},
                                   {"update.follows", {1}, std::span<const std::uint64_t>(&version.checksum, 1)},
                                   {"update.rows", {rows.size()}, rows}});
  tensors.emplace_back("update.xxh3", Shape{sizeof(std::uint64_t)}, "U8", 1);
  Checksum checksum;
  checksum.add(safetensors_header(tensors));
  for (const TensorView& tensor : tensors) checksum.add(tensor.bytes);
  const std::uint64_t own = checksum.value();
  tensors.back().bytes = bytes_of(std::span(&own, 1));

  const fs::path path = next_update(folder, version);
  StagedPath staged(path, folder.parent_path());
  write_safetensors(File::create(staged.path(), path), tensors);
  const std::uint64_t bytes = File::open(staged.path()).size();
  staged.commit();
  version = {own, version.updates + 1};
  return bytes;
}

bool has_next_update(const fs::path& folder, const ModelVersion& version) {
  return FileStatus::of(next_update(folder, version)).has_value();
}

void apply_next_update(const fs::path& folder, FrozenModel& model) {
  const auto file = std::make_shared<SafetensorsFile>(next_update(folder, model.version), std::nullopt);
  const std::string_view bytes = file->file().bytes();
  const std::uint64_t checksum = hash_bytes(bytes.substr(0, bytes.size() - sizeof checksum));
  if (!bytes.ends_with(bytes_of(std::span(&checksum, 1)))) file->damaged("its checksum is not the one that was saved");
  if (const std::uint64_t version = file->integers("update.version", {1})[0]; version > kUpdateVersion) {
    throw_later_format(shown(file->file().path()) + ": the update", version, kUpdateVersion);
  }
  if (file->integers("update.follows", {1})[0] != model.version.checksum)
    throw InputError(fmt::format("{}: is an update of another model.", shown(file->file().path())));
  std::vector<FrozenTable> tables;
  for (const std::uint64_t rows : file->integers("update.rows", {model.tables.size()})) {
    const FrozenTable& older = model.tables[tables.size()];
    const FrozenTable::Part part = part_in(file, rows, older.shape(), table_prefix(tables.size()));
    if (!FrozenTable::is_valid_part(part.keys, 0, {})) file->damaged("its keys are out of place");
    tables.push_back(older.with_rows({older.shape(), {part}}));
  }
  model.weights = read_layers(*model.network, *file);
  model.tables = std::move(tables);
  model.version = {checksum, model.version.updates + 1};
}

void apply_all_updates(const fs::path& folder, FrozenModel& model) {
  std::uint64_t count = 0;
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, ignored)) {
    if (entry.path().filename().native().starts_with(kUpdatePrefix) && entry.path().extension() == ".safetensors")
      ++count;
  }
  while (model.version.updates < count) apply_next_update(folder, model);
}

}  // namespace shoal
