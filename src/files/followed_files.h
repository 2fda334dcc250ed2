#pragma once

#include <map>
#include <nlohmann/json.hpp>

#include "base/file.h"
#include "options/option.h"
#include "shoal/context.h"

namespace shoal {

/// Says how much of one file in a followed folder has been used.
struct FileProgress {
  /// Notes that a part of the file, which has this `status`, has been read up to the byte `end`.
  void note_read(const File& file, const FileStatus& status, std::uint64_t end);
  /// Returns whether a file still has the bytes that were read.
  bool is_intact_in(const fs::path& path, const FileStatus& status) const;

  std::uint64_t start = 0;  ///< The bytes before this one are used up.
  std::uint64_t line = 1;   ///< That byte is on this line.
  std::uint64_t rows = 0;   ///< So many rows from there on are used too. A file that is read whole always starts at 0.
  bool is_used_up = false;  ///< All rows of a file that is read whole are used, as far as it had been written.

  // These tell the file from another that has taken its name.
  std::uint64_t inode = 0;
  std::int64_t modified = 0;
  std::uint64_t read_bytes = 0;
  std::uint64_t checksum = 0;  ///< This is that of the last of the `read_bytes`.
};

/// Lists the files of a followed folder, and keeps the progress of each for as long as it is there.
class FollowedFiles {
 public:
  /// `root` may also be a single file.
  explicit FollowedFiles(fs::path root);

  fs::path path_of(const std::string& name) const { return is_folder_ ? root_ / name : root_; }
  /// Returns the names of the files that have unused bytes, in order. A renamed file keeps its progress, and one that
  /// has been replaced starts anew, with a warning.
  std::vector<std::string> find_unused(const Context& context);
  FileProgress& progress_of(const std::string& name) { return progress_[name]; }

  /// The file with the name `open`, if any, has so many `rows` as its own.
  Json to_json(const std::string& open, std::uint64_t rows) const;
  void restore(const Json& json);

 private:
  /// The progress of a file that no longer has its name, and the time at which that was noticed.
  struct Moved {
    FileProgress progress;
    double at;
  };

  std::map<std::string, FileStatus> list() const;

  fs::path root_;
  bool is_folder_;
  std::map<std::string, FileProgress> progress_;
  std::map<std::uint64_t, Moved> moved_;  ///< These go by the inode.
};

}  // namespace shoal
