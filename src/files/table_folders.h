#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "base/file.h"
#include "files/data_file.h"

namespace shoal {

/// A data file together with its full path, which may be a URL.
struct ListedFile {
  fs::path path;
  DataFile file;
};

/// Recognizes the folders of Delta, Iceberg and Hudi tables, which keep the files of earlier versions beside the
/// current ones. It remembers each folder that it has looked at.
class TableFolders {
 public:
  /// Returns the files that lie directly in a folder, or none if there is no such folder.
  using Lister = std::function<std::vector<ListedFile>(const fs::path& folder)>;

  /// Says how the user named some files: one by one, by a glob, or by their folder.
  enum class Naming : std::uint8_t { kFile, kGlob, kFolder };

  /// Takes out of `files`, which lie below `base`, those that are not current in their Delta table. It throws if they
  /// lie in a table whose current files it cannot tell. A file that the user named stays, and gets a warning instead.
  void keep_current(std::vector<ListedFile>& files, const fs::path& base, Naming naming, const Lister& list);

 private:
  /// The folder of one Delta, Iceberg or Hudi table, and which of its files belong to the current version.
  struct VersionedTable {
    fs::path folder;
    std::set<std::string> current;  ///< The paths are relative to the folder.
    /// If this is not empty, it says why the current files are not known, and what to do instead.
    std::string unreadable_reason;
  };

  /// Returns the table in which a file lies, or null.
  const VersionedTable* table_of(const fs::path& file, const fs::path& base, const Lister& list);
  static std::optional<VersionedTable> open(const fs::path& folder, const Lister& list);

  std::map<fs::path, std::optional<VersionedTable>> folders_;
};

}  // namespace shoal
