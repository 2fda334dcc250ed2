#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/range.h"

namespace shoal {

namespace fs = std::filesystem;

/// A path for a message.
std::string shown(const fs::path& path);

/// An open file. Every failure throws an error that names it: an `InputError` if the path is to blame.
class File {
 public:
  /// Opens a regular file to read.
  static File open(const fs::path& path);
  /// Creates or empties a file. Errors call it `name`.
  static File create(const fs::path& path, const fs::path& name);
  static File standard_output();
  static File open_folder(const fs::path& path);
  /// Opens anything that `is_pipe`.
  static File open_pipe(const fs::path& path);
  /// A file without a name, to write and read. With an empty `folder`, it is in TMPDIR or else in /var/tmp, which is
  /// less often in memory than /tmp.
  static File temporary(const fs::path& folder);

  File(File&& other) noexcept : fd_(std::exchange(other.fd_, -1)), name_(std::move(other.name_)) {}
  File& operator=(File&&) = delete;
  ~File();

  const fs::path& name() const { return name_; }
  std::uint64_t size() const;
  /// When the file was last written, in nanoseconds since 1970.
  std::int64_t modified() const;
  /// Fills `buffer`, short of the end of the file. Returns the bytes read.
  std::size_t read(std::span<char> buffer);
  void write(std::string_view bytes);
  /// These two leave the position alone, so threads and forked processes may call them at once.
  std::size_t read_at(std::uint64_t position, std::span<char> buffer) const;
  void write_at(std::uint64_t position, std::string_view bytes) const;
  /// What a pipe has within `seconds`: unset if nothing came, and 0 at its end.
  std::optional<std::size_t> read_some(std::span<char> buffer, double seconds);
  /// Has the system read those bytes in the background.
  void read_ahead(Range bytes) const;
  /// Gives up their room on the disk, where the file system can.
  void discard(Range bytes) const;
  /// Moves to where the next read or write starts.
  void seek(std::uint64_t position);
  /// Returns when all that was written is on the disk.
  void sync();
  /// Takes the file's advisory lock until it is closed. False if another holds it.
  bool try_lock();

 private:
  friend class MappedFile;
  File(int fd, fs::path name) : fd_(fd), name_(std::move(name)) {}

  int fd_;
  fs::path name_;
};

/// A whole file, mapped to read for a moment. `LoadedFile` is for bytes that stay in use.
class MappedFile {
 public:
  explicit MappedFile(const File& file);
  explicit MappedFile(const fs::path& path) : MappedFile(File::open(path)) {}
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  std::string_view bytes() const { return {static_cast<const char*>(data_), size_}; }

 private:
  void* data_ = nullptr;
  std::size_t size_ = 0;
};

/// A hidden path beside `target`, at which a file or folder is built and then put in place in one step.
/// Without `commit`, what was built is removed and `target` stays as it was.
class StagedPath {
 public:
  explicit StagedPath(const fs::path& target);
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

/// A new hidden folder that goes with the result: in `parent` or, if that is empty, among the temporary files.
std::unique_ptr<StagedPath> make_scratch_folder(const fs::path& parent);

/// Whether it can be read only once: "-" for standard input, a pipe or a device.
bool is_pipe(const fs::path& path);

/// Creates a folder and its parents. Errors call it `name`.
void make_folder(const fs::path& path, const fs::path& name);
/// Throws unless `folder` is, or could be made, a folder that this process may write in. Changes nothing.
void check_writable_folder(const fs::path& folder);
/// Removes what a `StagedPath` left in `folder` when its process was killed. Nobody may be writing there.
void remove_leftovers(const fs::path& folder);

/// Removes a folder so that it is never seen in part.
void remove_folder(const fs::path& path);

/// Gives a synced file a second name or, where the file system has none, a synced copy. Errors call it `name`.
void link_file(const fs::path& from, const fs::path& to, const fs::path& name);

/// Writes `pieces` one after the other, waits until they are on the disk, and returns their checksum.
std::uint64_t write_and_sync(File file, const std::vector<std::string_view>& pieces);

/// Returns the checksum of a file's first `most_bytes`. The file is read in pieces, so its size takes no memory.
std::uint64_t checksum_of_file(const fs::path& path, std::uint64_t most_bytes = UINT64_MAX);

/// Writes a file, all or nothing.
void write_file(const fs::path& path, std::string_view bytes);

}  // namespace shoal
