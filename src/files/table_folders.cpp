#include "files/table_folders.h"

#include <fmt/format.h>
#include <simdjson.h>

#include <algorithm>

#include "base/text.h"
#include "base/url.h"
#include "data/cells.h"

namespace shoal {
namespace {

constexpr std::string_view kExportAdvice = "Export its rows to Parquet first, for example with Spark or DuckDB.";

std::string shown_place(const fs::path& path) { return printable(without_secrets(path.native())); }

std::string content_of(const DataFile& file) {
  const Context context;
  CancellationToken cancellation(context);
  std::string content(file.size, '\0');
  content.resize(ByteSource::open(file, true, cancellation)->read_at(0, content));
  return content;
}

/// Replays the commits of a Delta table, each of which adds files and removes others.
class DeltaLog {
 public:
  /// `entries` are the files in the folder _delta_log.
  explicit DeltaLog(const std::vector<ListedFile>& entries) {
    constexpr std::size_t kVersionDigits = 20;
    std::map<std::string, const DataFile*> commits;
    for (const auto& [path, file] : entries) {
      const std::string version = path.stem();
      if (path.extension() == ".json" && version.size() == kVersionDigits && std::ranges::all_of(version, is_digit))
        commits[version] = &file;
    }
    is_whole_ = !commits.empty() && commits.rbegin()->first == fmt::format("{:020}", commits.size() - 1);
    for (const auto& [version, file] : commits) {
      if (is_whole_) replay(*file);
    }
  }

  std::set<std::string> current() const {
    std::set<std::string> paths;
    for (const auto& [path, feature] : files_) paths.insert(path);
    return paths;
  }

  /// Returns an empty text if the current files hold the table's rows as they are.
  std::string unreadable_reason() const {
    if (!is_whole_) {
      return "a Delta table whose log lacks earlier commits, so Shoal cannot tell which files are current. Name those "
             "files instead: in Python, deltalake.DeltaTable(path).file_uris() lists them.";
    }
    const auto odd = std::ranges::find_if(files_, [](const auto& file) { return !file.second.empty(); });
    if (odd == files_.end() && !maps_columns_) return "";
    return fmt::format("a Delta table with {}, which Shoal does not read. {}",
                       maps_columns_ ? "column mapping" : odd->second, kExportAdvice);
  }

 private:
  void replay(const DataFile& commit) {
    const std::string content = content_of(commit);
    // A commit may remove a file and add it again, in either order.
    std::map<std::string, std::string_view> added;
    for (std::size_t at = 0, line = 1; at < content.size(); ++line) {
      const std::size_t end = std::min(content.find('\n', at), content.size());
      const std::string_view text = trim(std::string_view(content).substr(at, end - at));
      at = end + 1;
      if (text.empty()) continue;
      simdjson::dom::object action;
      if (parser_.parse(text.data(), text.size()).get(action) != simdjson::SUCCESS)
        throw InputError(
            fmt::format("{}:{}: the Delta log is damaged: the line is no JSON object.", commit.name, line));
      std::string_view value;
      if (action.at_pointer("/remove/path").get(value) == simdjson::SUCCESS) files_.erase(percent_decode(value));
      if (action.at_pointer("/add/path").get(value) == simdjson::SUCCESS)
        added[percent_decode(value)] = unreadable_feature(action, percent_decode(value));
      if (action.at_pointer("/metaData/configuration/delta.columnMapping.mode").get(value) == simdjson::SUCCESS)
        maps_columns_ = value != "none";
    }
    for (const auto& [path, feature] : added) files_[path] = feature;
  }

  static std::string_view unreadable_feature(simdjson::dom::object action, std::string_view path) {
    simdjson::dom::object part;
    if (action.at_pointer("/add/deletionVector").get(part) == simdjson::SUCCESS) return "deletion vectors";
    if (path.starts_with('/') || path.find(":/") != std::string_view::npos) return "files outside its folder";
    const auto in_path = static_cast<std::size_t>(std::ranges::count(path, '='));
    if (action.at_pointer("/add/partitionValues").get(part) == simdjson::SUCCESS && part.size() > in_path)
      return "partitions that only its log names";
    return "";
  }

  simdjson::dom::parser parser_;
  std::map<std::string, std::string_view> files_;  ///< These are the current files, each with its `unreadable_feature`.
  bool is_whole_ = false;
  bool maps_columns_ = false;
};

}  // namespace

std::optional<TableFolders::VersionedTable> TableFolders::open(const fs::path& folder, const Lister& list) {
  if (const std::vector<ListedFile> entries = list(folder / "_delta_log"); !entries.empty()) {
    const DeltaLog log(entries);
    return VersionedTable{folder, log.current(), log.unreadable_reason()};
  }
  const auto is_metadata = [](const ListedFile& each) {
    return each.path.filename().native().find(".metadata.json") != std::string::npos;
  };
  const bool is_iceberg = std::ranges::any_of(list(folder / "metadata"), is_metadata);
  if (!is_iceberg && list(folder / ".hoodie").empty()) return std::nullopt;
  return VersionedTable{folder,
                        {},
                        fmt::format("{} table, and Shoal cannot tell which of its files are current. {}",
                                    is_iceberg ? "an Iceberg" : "a Hudi", kExportAdvice)};
}

const TableFolders::VersionedTable* TableFolders::table_of(const fs::path& file, const fs::path& base,
                                                           const Lister& list) {
  for (fs::path folder = file.parent_path();; folder = folder.parent_path()) {
    if (!folders_.contains(folder)) folders_[folder] = open(folder, list);
    if (const std::optional<VersionedTable>& table = folders_[folder]) return &*table;
    // Above what the user named, only a partition or Iceberg's folder of data leads on to a table.
    const std::string name = folder.filename();
    const bool is_below_base = folder.native().size() > base.native().size() && folder.has_filename();
    if (!is_below_base && name != "data" && name.find('=') == std::string::npos) return nullptr;
  }
}

void TableFolders::keep_current(std::vector<ListedFile>& files, const fs::path& base, Naming naming,
                                const Lister& list) {
  if (std::ranges::none_of(files, [](const ListedFile& each) { return each.path.extension() == ".parquet"; })) return;
  std::map<const VersionedTable*, std::set<std::string>> found;
  std::vector<ListedFile> kept;
  for (ListedFile& each : files) {
    const VersionedTable* table = table_of(each.path, base, list);
    if (table != nullptr) {
      const std::string inner = each.path.lexically_relative(table->folder);
      const std::string folder = shown_place(table->folder);
      found[table].insert(inner);
      if (!table->unreadable_reason.empty()) {
        if (naming != Naming::kFile) throw InputError(fmt::format("{}: is {}", folder, table->unreadable_reason));
        each.file.warning = fmt::format("read as named, though {} is {}", folder, table->unreadable_reason);
      } else if (!table->current.contains(inner)) {
        if (naming != Naming::kFile) continue;
        each.file.warning = fmt::format(
            "read as named, but not current in the Delta table {}. Name that folder to read its current files.",
            folder);
      }
    }
    kept.push_back(std::move(each));
  }
  for (const auto& [table, paths] : found) {
    const bool is_listed_whole = naming == Naming::kFolder && table->folder.native().size() >= base.native().size();
    for (auto path = table->current.begin(); is_listed_whole && path != table->current.end(); ++path) {
      if (!paths.contains(*path))
        throw InputError(shown_place(table->folder / *path) + ": is in the Delta log, but missing from the folder.");
    }
  }
  files = std::move(kept);
}

}  // namespace shoal
