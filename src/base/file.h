#pragma once

#include <cerrno>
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

/// Returns a path in a form that is safe to print in a message.
std::string shown(const fs::path& path);

/// Throws the error for a failed system call, which is an `InputError` if the path is to blame.
[[noreturn]] void throw_file_error(std::string_view action, const fs::path& path, int code = errno);

/// Returns TMPDIR, or else /var/tmp, which is less often in memory than /tmp.
fs::path folder_for_large_files();

/// Owns an open file descriptor. Every failure throws an error that names the file, which is an `InputError` if the
/// path is to blame.
class File {
 public:
  /// Opens a regular file to read.
  static File open(const fs::path& path);
  /// Creates or empties a file. Error messages call the file `name`.
  static File create(const fs::path& path, const fs::path& name);
  static File standard_output();
  static File open_folder(const fs::path& path);
  /// Opens any path for which `is_pipe` is true.
  static File open_pipe(const fs::path& path);
  /// Creates a file without a name, to write and read. An empty `folder` is `folder_for_large_files`.
  static File temporary(const fs::path& folder);

  File(File&& other) noexcept : fd_(std::exchange(other.fd_, -1)), name_(std::move(other.name_)) {}
  File& operator=(File&&) = delete;
  ~File();

  const fs::path& name() const { return name_; }
  std::uint64_t size() const;
  /// Returns when the file was last written, in nanoseconds since 1970.
  std::int64_t modified() const;
  /// Fills `buffer` unless the file ends first, and returns the number of bytes read.
  std::size_t read(std::span<char> buffer);
  void write(std::string_view bytes);
  /// `read_at` and `write_at` do not move the file's position, so threads and forked processes may call them at once.
  std::size_t read_at(std::uint64_t position, std::span<char> buffer) const;
  void write_at(std::uint64_t position, std::string_view bytes) const;
  /// Reads what a pipe delivers within `seconds`, and returns the number of bytes: unset if nothing came, and 0 at the
  /// pipe's end.
  std::optional<std::size_t> read_some(std::span<char> buffer, double seconds);
  /// Asks the system to read `bytes` into its cache in the background.
  void read_ahead(Range bytes) const;
  /// Frees the disk space of `bytes`, where the file system can punch holes.
  void discard(Range bytes) const;
  /// Sets the position at which the next read or write starts.
  void seek(std::uint64_t position);
  /// Returns when all that was written is on the disk.
  void sync();
  /// Takes the file's advisory lock until the file is closed. Returns false if the lock is held elsewhere.
  bool try_lock();

 private:
  friend class MappedFile;
  File(int fd, fs::path name) : fd_(fd), name_(std::move(name)) {}

  int fd_;
  fs::path name_;
};

/// Maps a whole file into memory for a short read. `LoadedFile` is for bytes that stay in use.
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

/// What the file system says of a file without opening it. A file that is written or replaced gets another status.
struct FileStatus {
  /// Returns nothing if there is no such file.
  static std::optional<FileStatus> of(const fs::path& path);
  bool operator==(const FileStatus&) const = default;

  std::uint64_t inode = 0;
  std::uint64_t size = 0;
  std::int64_t modified = 0;  ///< This is in nanoseconds since 1970.
};

/// Returns whether `path` can be read only once, as a pipe, a device or "-" for standard input can.
bool is_pipe(const fs::path& path);

/// Creates a folder and its parents. Error messages call the folder `name`.
void make_folder(const fs::path& path, const fs::path& name);
/// Returns the checksum of a file's first `most_bytes`. The file is read in pieces, so its size takes no memory.
std::uint64_t checksum_of_file(const fs::path& path, std::uint64_t most_bytes = UINT64_MAX);

}  // namespace shoal
