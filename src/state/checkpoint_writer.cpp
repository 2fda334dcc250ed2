#include "state/checkpoint_writer.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>

#include "base/atomic_files.h"
#include "base/hash.h"
#include "base/json_checksum.h"
#include "base/text.h"
#include "state/checkpoint_format.h"
#include "state/parity.h"

namespace shoal {

CheckpointWriter::CheckpointWriter(const fs::path& folder, const Snapshot& snapshot, const Checkpoint* previous)
    : folder_(folder), previous_(previous), staged_(folder), manifest_{{"format", kCheckpointFormat},
                                                                       {"version", 1},
                                                                       {"steps", snapshot.steps},
                                                                       {"layers", Json::object()},
                                                                       {"tables", Json::array()},
                                                                       {"workers", snapshot.worker_states.size()},
                                                                       {"files", Json::object()}} {
  if (snapshot.has_average) {
    manifest_[kAverageKey] = true;
    require_version(5);
  }
  make_folder(staged_.path(), folder);
  std::vector<TensorView> tensors;
  for (const SavedTensor& tensor : snapshot.layers) {
    tensors.emplace_back(tensor.name, tensor.shape, tensor.values);
    manifest_["layers"][tensor.name] = tensor.shape;
  }
  manifest_["files"][kLayersFile] = in_hex(write_safetensors(create(kLayersFile), tensors));
  for (std::size_t worker = 0; worker < snapshot.worker_states.size(); ++worker) {
    manifest_["files"][worker_file(worker)] =
        in_hex(write_and_sync(create(worker_file(worker)), {snapshot.worker_states[worker]}));
  }
}

void CheckpointWriter::require_version(int version) {
  manifest_["version"] = std::max(version, manifest_["version"].get<int>());
}

bool CheckpointWriter::previous_has(const std::string& name, const Json& checksum) const {
  return previous_ != nullptr && previous_->entry("files").value(name, Json()) == checksum;
}

void CheckpointWriter::link_from(const Checkpoint& other, const std::string& name) {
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
    for (const Json& page : entry["pages"]) link_from(*previous_, page.at("file"));
  }
  manifest_["tables"].push_back(std::move(entry));
  tables_.push_back(table);
}

void CheckpointWriter::add_page(std::size_t table, const Page& page, std::string name) {
  if (page.keys.empty()) return;
  if (name.empty()) name = fmt::format("table-{}-{:05}.safetensors", table, manifest_["tables"][table]["pages"].size());
  add_page_file({table, name, page.keys.size(), write_page(create(name), tables_.at(table), page)});
}

void CheckpointWriter::add_page_file(const PageFile& page) {
  if (page.is_in_store) create(page.name);
  manifest_["files"][page.name] = in_hex(page.checksum);
  manifest_["tables"].at(page.table)["pages"].push_back(
      {{"file", page.name}, {"rows", page.rows}, {"extension", extension_of(page.table)}});
}

void CheckpointWriter::share_tasks(std::size_t hosts, std::function<void(std::vector<FileTask>&)> run) {
  hosts_ = hosts;
  run_on_hosts_ = std::move(run);
}

void CheckpointWriter::run_tasks(std::vector<FileTask>& tasks) const {
  if (run_on_hosts_) return run_on_hosts_(tasks);
  for (FileTask& task : tasks) run_file_task(task, staged_.path(), folder_);
}

void CheckpointWriter::add_model(const std::function<void(const fs::path&)>& save) {
  const fs::path folder = staged_.path() / kModelPrefix;
  save(folder);
  std::vector<fs::path> files(fs::directory_iterator(folder), {});
  std::sort(files.begin(), files.end());
  std::vector<FileTask> tasks;
  for (const fs::path& file : files) {
    const std::string name = std::string(kModelPrefix) + file.filename().native();
    tasks.push_back({shard_of_file(name) % hosts_, {name}});
    // All models of a run may link to one file of statistics.
    std::error_code ignored;
    if (previous_ != nullptr && fs::equivalent(previous_->folder_ / name, file, ignored)) shared_.insert(name);
  }
  run_tasks(tasks);
  for (const FileTask& task : tasks) manifest_["files"][task.names[0]] = in_hex(task.checksums.at(0));
}

void CheckpointWriter::add_model_of(const Checkpoint& other) {
  make_folder(staged_.path() / kModelPrefix, folder_);
  for (const auto& [name, checksum] : other.entry("files").items()) {
    if (name.starts_with(kModelPrefix)) link_from(other, name);
  }
  File::open_folder(staged_.path() / kModelPrefix).sync();
}

void CheckpointWriter::add_users_files(const std::map<std::string, std::string>& files, std::string_view notes) {
  require_version(3);
  add_growing_entry(fmt::format("/{}", kUserKey), notes);
  make_folder(staged_.path() / kUserKey, folder_);
  std::set<fs::path> folders;
  for (const auto& [own_name, source] : files) {
    if (leads_outside(own_name)) throw InputError(fmt::format("{}: is outside its checkpoint.", shown(own_name)));
    const fs::path name = fs::path(kUserKey) / own_name;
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
      link_from(*previous_, name);
    } else {
      write_and_sync(create(name), {piece});
      manifest_["files"][name] = checksum;
    }
    manifest_[kPiecesKey][place].push_back(name);
    start += piece.size();
  }
}

/// One fault in a shared file would ruin all the checkpoints that are kept, so each such file is covered by a parity.
void CheckpointWriter::add_parity() {
  std::set<std::string> uncovered = shared_;
  const Json earlier = previous_ != nullptr ? previous_->manifest_.value(kParityKey, Json::object()) : Json::object();
  for (const auto& [parity, sizes] : earlier.items()) {
    bool still_holds = true;
    for (const auto& [name, size] : sizes.items())
      still_holds = still_holds && shared_.contains(name) && previous_has(name, manifest_["files"][name]);
    if (!still_holds) continue;
    link_file(previous_->folder_ / parity, staged_.path() / parity, folder_ / parity);
    manifest_[kParityKey][parity] = sizes;
    for (const auto& [name, size] : sizes.items()) uncovered.erase(name);
  }
  // Files of different kinds are replaced at different times, so they do not share a parity. Nor do those of different
  // hosts, so that each host reads only its own.
  std::map<std::pair<std::string, std::size_t>, std::vector<std::string>> groups;
  for (const std::string& name : uncovered) groups[{kind_of(name), shard_of_file(name) % hosts_}].push_back(name);
  std::vector<FileTask> tasks;
  tasks.reserve(groups.size());
  for (const auto& [key, names] : groups) tasks.push_back({key.second, names, parity_name(names[0], key.second)});
  run_tasks(tasks);
  for (const auto& [host, names, parity, checksums] : tasks) {
    for (std::size_t i = 0; i < names.size(); ++i) {
      manifest_[kParityKey][parity][names[i]] = File::open(staged_.path() / names[i]).size();
      if (manifest_["files"][names[i]] != in_hex(checksums.at(i)))
        throw_damaged((previous_ != nullptr ? previous_->folder_ : folder_) / names[i], kWrongChecksum);
    }
  }
}

Checkpoint CheckpointWriter::commit(const std::function<void()>& before, std::shared_ptr<const PageStore> store) {
  add_parity();
  write_and_sync(create(kCheckpointManifest),
                 {with_own_checksum(manifest_.dump(2, ' ', false, Json::error_handler_t::replace))});
  // Someone who clears the folder of checkpoints may have deleted a part of this one.
  for (const auto& [name, checksum] : manifest_["files"].items()) File::open(staged_.path() / name);
  before();
  staged_.commit();
  return {folder_, std::move(manifest_), std::move(store)};
}

}  // namespace shoal
