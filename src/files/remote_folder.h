#pragma once

#include <string>
#include <vector>

#include "files/table_folders.h"

namespace shoal {

/// Lists all files below one URL of an object store.
class RemoteFolder {
 public:
  /// `query` is the part of the URL from "?" on. Messages call the URL `name`.
  RemoteFolder(const std::string& url, const std::string& query, const std::string& name, double timeout);

  const fs::path& path() const { return path_; }
  const std::vector<ListedFile>& files() const { return files_; }

  /// This is a `TableFolders::Lister`.
  std::vector<ListedFile> files_directly_in(const fs::path& folder) const;

 private:
  /// Outside the URL that the user gave, only a table's hidden log is asked for, and the user may have no right to it.
  std::vector<ListedFile> files_in_log_above(const fs::path& log) const;

  std::string url_;
  std::string query_;
  std::string name_;
  double timeout_;
  fs::path path_;  ///< This is the URL, percent-decoded.
  std::vector<ListedFile> files_;
};

}  // namespace shoal
