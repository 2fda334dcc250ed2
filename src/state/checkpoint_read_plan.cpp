#include "state/checkpoint_read_plan.h"

#include "base/atomic_files.h"
#include "base/report.h"
#include "base/text.h"
#include "state/checkpoint_format.h"

namespace shoal {
namespace {

/// The ways in which one host can get at a checkpoint's files.
struct StorageAccess {
  bool sees_folder;
  bool has_store;
};

std::optional<std::uint64_t> checksum_if_readable(const fs::path& path) {
  try {
    return checksum_of_file(path);
  } catch (const Error&) {
    return std::nullopt;
  }
}

/// Returns the checkpoint's folder and the checksum of its manifest, or nothing if its first host wrote all files.
std::string describe_sharing(const Checkpoint* checkpoint) {
  if (checkpoint == nullptr) return "";
  bool is_shared = false;
  for (const auto& [name, checksum] : checkpoint->entry("files").items()) is_shared |= shard_of_file(name) > 0;
  const std::optional<std::uint64_t> manifest = checksum_if_readable(checkpoint->folder() / kCheckpointManifest);
  if (!is_shared || !manifest) return "";
  return Writer().put_array(fs::absolute(checkpoint->folder()).native()).put(*manifest).take();
}

/// Returns, for each host, the `files` that it checks and the `tables` with the pages that it reads, as JSON.
std::vector<std::string> divide_files(const Checkpoint& checkpoint, std::span<const StorageAccess> accesses) {
  std::vector<std::size_t> with_folder = {0};
  std::vector<std::size_t> with_store = {0};
  for (std::size_t host = 1; host < accesses.size(); ++host) {
    if (accesses[host].sees_folder) with_folder.push_back(host);
    if (accesses[host].has_store) with_store.push_back(host);
  }
  // Pages and the parts of the model each have their own range of writers.
  std::map<bool, std::size_t> writers;
  for (const auto& [name, checksum] : checkpoint.entry("files").items()) {
    std::size_t& count = writers[name.starts_with(kModelPrefix)];
    count = std::max(count, shard_of_file(name) + 1);
  }

  std::vector<Json> shares(accesses.size(), {{"files", Json::array()}, {"tables", Json::array()}});
  std::map<std::string, std::size_t> readers;
  for (const auto& [name, checksum] : checkpoint.entry("files").items()) {
    if (shard_of_file(name) == 0) continue;
    const bool is_in_store = accesses[0].has_store && is_placeholder(checkpoint.folder() / name);
    const std::vector<std::size_t>& able = is_in_store ? with_store : with_folder;
    const std::size_t reader = readers[name] =
        able[shard_of_file(name) * able.size() / writers[name.starts_with(kModelPrefix)]];
    shares[reader]["files"].push_back({{"name", name}, {"xxh3", checksum}, {"is_in_store", is_in_store}});
  }
  for (Json table : checkpoint.entry("tables")) {
    const Json pages = std::exchange(table.at("pages"), Json::array());
    for (Json& share : shares) share["tables"].push_back(table);
    for (const Json& page : pages) shares[readers[page.at("file")]]["tables"].back()["pages"].push_back(page);
  }
  std::vector<std::string> texts(shares.size());
  std::ranges::transform(shares, texts.begin(), [](const Json& share) { return share.dump(); });
  return texts;
}

}  // namespace

CheckpointReadPlan::CheckpointReadPlan(const Checkpoint* checkpoint, const Hosts& hosts, const PageStore* store,
                                       const Context& context) {
  const std::string sharing = hosts.broadcast(describe_sharing(checkpoint));
  if (sharing.empty()) return;
  Reader items(sharing);
  const fs::path folder = items.text();
  const bool sees_folder = checksum_if_readable(folder / kCheckpointManifest) == items.get<std::uint64_t>();
  const std::vector<StorageAccess> accesses = hosts.join(std::vector{StorageAccess{sees_folder, store != nullptr}});
  const std::vector<std::string> shares =
      checkpoint != nullptr ? divide_files(*checkpoint, accesses) : std::vector<std::string>(hosts.count());
  const Json own = Json::parse(hosts.all_to_all({shares.begin(), shares.end()})[0]);
  has_found_damage_ = hosts.any(!check(folder, own["files"], store, context));
  if (has_found_damage_) return;
  tables_ = own["tables"];
  for (const Json& table : tables_) {
    for (const Json& page : table["pages"]) paths_.try_emplace(page["file"], folder / page["file"].get<std::string>());
  }
}

bool CheckpointReadPlan::check(const fs::path& folder, const Json& files, const PageStore* store,
                               const Context& context) {
  return std::ranges::all_of(files, [&](const Json& file) {
    throw_if_cancelled(context);
    const std::string name = file["name"];
    fs::path& path = paths_[name] = folder / name;
    bool is_there = true;
    if (file["is_in_store"].get<bool>()) {
      if (!downloads_) downloads_ = make_scratch_folder("");
      path = downloads_->path() / name;
      is_there = store->download(name_in_store(folder, name), path);
    }
    const std::optional<std::uint64_t> checksum = checksum_if_readable(path);
    if (is_there && checksum && file["xxh3"] == in_hex(*checksum)) return true;
    warn(context, shown(name) + ": this host cannot read it as it was saved, so rank 0 reads the whole checkpoint.");
    return false;
  });
}

void CheckpointReadPlan::restrict_to_host(Snapshot& snapshot) const {
  for (const Json& table : tables_) {
    const auto saved = std::ranges::find(snapshot.tables, table["name"].get<std::string>(), &SavedTable::name);
    if (saved == snapshot.tables.end()) continue;
    saved->read = [this, &table](ReadMode /*read_mode*/, const PageSink& use) {
      for (const Json& page : table["pages"]) read_page(paths_.at(page["file"]), table, page.at("rows"), use);
    };
  }
}

}  // namespace shoal
