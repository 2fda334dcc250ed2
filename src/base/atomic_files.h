#pragma once

#include <memory>
#include <vector>

#include "base/file.h"

// These write, replace and remove files and folders so that a crash leaves the old state or the new, and no mixture.

namespace shoal {

/// Replaces a file or folder atomically. The caller builds the new one at a hidden path beside `target`, and `commit`
/// renames it into place. Without `commit`, what was built is removed and `target` stays as it was.
class StagedPath {
 public:
  /// If a `folder` of the same file system is given, the hidden path lies there.
  explicit StagedPath(const fs::path& target, const fs::path& folder = {});
  StagedPath(const StagedPath&) = delete;
  StagedPath& operator=(const StagedPath&) = delete;
  ~StagedPath();

  const fs::path& path() const { return path_; }
  /// Replaces `target`. Sync the files first.
  void commit();

 private:
  fs::path target_;
  fs::path path_;
};

/// Creates a hidden folder that is removed when the result is destroyed. The folder lies in `parent` or, if that is
/// empty, among the temporary files.
std::unique_ptr<StagedPath> make_scratch_folder(const fs::path& parent);

/// Throws unless `folder` is, or could be made, a folder that this process may write in. The check changes nothing.
void check_writable_folder(const fs::path& folder);
/// Removes what a `StagedPath` left in `folder` when its process was killed. Nobody may be writing there.
void remove_leftovers(const fs::path& folder);

/// Removes a folder so that it is never seen in part.
void remove_folder(const fs::path& path);

/// Hard-links a synced file or, where the file system cannot, makes a synced copy. Error messages call the new file
/// `name`.
void link_file(const fs::path& from, const fs::path& to, const fs::path& name);

/// Writes `pieces` one after the other, waits until they are on the disk, and returns their checksum.
std::uint64_t write_and_sync(File file, const std::vector<std::string_view>& pieces);

/// Writes a file atomically: readers see the old contents or all of the new.
void write_file(const fs::path& path, std::string_view bytes);

}  // namespace shoal
