#include "base/file.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <poll.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <random>

#include "base/hash.h"
#include "base/system.h"
#include "base/text.h"
#include "shoal/error.h"

namespace shoal {
namespace {

[[noreturn]] void fail(std::string_view action, const fs::path& path, int code = errno) {
  const std::string message =
      fmt::format("{}: cannot {}: {}.", shown(path), action, std::generic_category().message(code));
  switch (code) {
    case ENOENT:
      throw NotFoundError(message);
    case EACCES:
    case EEXIST:
    case EISDIR:
    case ELOOP:
    case ENAMETOOLONG:
    case ENOTDIR:
    case EPERM:
    case EROFS:
      throw InputError(message);
    default:
      throw Error(message);
  }
}

/// Returns where `path` leads, so that replacing that file keeps a symbolic link to it in place.
fs::path resolved(const fs::path& path) {
  std::error_code error;
  fs::path result = fs::weakly_canonical(fs::absolute(path, error), error);
  if (error) fail("write", path, error.value());
  return result.has_filename() ? result : result.parent_path();
}

/// Swaps two folders, in one step where the file system can.
bool exchange(const fs::path& a, const fs::path& b) {
  if (os::swap_paths(a, b)) return true;
  const std::string aside = a.string() + ".old";
  if (std::rename(b.c_str(), aside.c_str()) != 0) return false;
  const bool placed = std::rename(a.c_str(), b.c_str()) == 0;
  const int code = errno;
  static_cast<void>(std::rename(aside.c_str(), placed ? a.c_str() : b.c_str()));
  errno = code;
  return placed;
}

std::int64_t modified_at(const struct stat& status) {
#ifdef __APPLE__
  const timespec time = status.st_mtimespec;
#else
  const timespec time = status.st_mtim;
#endif
  return time.tv_sec * 1'000'000'000 + time.tv_nsec;
}

/// Removes a file or a folder, to which another host may still be adding a file.
void remove_tree(const fs::path& path) {
  constexpr int kMostTries = 5;
  std::error_code error;
  for (int tries = 0; tries == 0 || (error && tries < kMostTries); ++tries) fs::remove_all(path, error);
}

}  // namespace

std::string shown(const fs::path& path) { return printable(path.string()); }

File File::open(const fs::path& path) {
  // Without O_NONBLOCK, opening a pipe would wait for a writer.
  File file(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK), path);
  struct stat status {};
  if (file.fd_ < 0 || fstat(file.fd_, &status) != 0) fail("read", path);
  if (!S_ISREG(status.st_mode)) {
    throw InputError(fmt::format("{}: is not a regular file. Save the data to a file first.", shown(path)));
  }
  return file;
}

File File::create(const fs::path& path, const fs::path& name) {
  const int fd = ::open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
  if (fd < 0) fail("write", name);
  return {fd, name};
}

File File::standard_output() {
  const int fd = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0);
  if (fd < 0) fail("write", "standard output");
  return {fd, "standard output"};
}

File File::open_folder(const fs::path& path) {
  const int fd = ::open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (fd < 0) fail("open the folder", path);
  return {fd, path};
}

File File::open_pipe(const fs::path& path) {
  const fs::path name = path == "-" ? "standard input" : path;
  File file(path == "-" ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0)
                        : ::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY),
            name);
  if (file.fd_ < 0) fail("read", name);
  if (isatty(file.fd_) != 0) throw InputError(shown(name) + ": is a terminal. Pipe the data in, or name a file.");
  return file;
}

fs::path folder_for_large_files() {
  const char* chosen = std::getenv("TMPDIR");  // NOLINT(concurrency-mt-unsafe): nothing sets it
  if (chosen != nullptr && *chosen != '\0') return chosen;
  return access("/var/tmp", W_OK) == 0 ? "/var/tmp" : "/tmp";
}

File File::temporary(const fs::path& folder) {
  const fs::path place = folder.empty() ? folder_for_large_files() : folder;
  std::string path = place / ".shoal-XXXXXX";
  File file(mkostemp(path.data(), O_CLOEXEC), fmt::format("a temporary file in {}", place.string()));
  if (file.fd_ < 0) fail("write", file.name_);
  unlink(path.c_str());
  return file;
}

File::~File() {
  if (fd_ >= 0) close(fd_);
}

std::uint64_t File::size() const {
  struct stat status {};
  if (fstat(fd_, &status) != 0) fail("read", name_);
  return static_cast<std::uint64_t>(status.st_size);
}

std::int64_t File::modified() const {
  struct stat status {};
  if (fstat(fd_, &status) != 0) fail("read", name_);
  return modified_at(status);
}

std::optional<FileStatus> FileStatus::of(const fs::path& path) {
  struct stat status {};
  if (stat(path.c_str(), &status) != 0) return std::nullopt;
  return FileStatus{status.st_ino, static_cast<std::uint64_t>(status.st_size), modified_at(status)};
}

std::size_t File::read(std::span<char> buffer) {
  std::size_t done = 0;
  while (done < buffer.size()) {
    const ssize_t count = ::read(fd_, buffer.data() + done, buffer.size() - done);
    if (count == 0) break;
    if (count < 0 && errno != EINTR) fail("read", name_);
    if (count > 0) done += static_cast<std::size_t>(count);
  }
  return done;
}

void File::write(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = ::write(fd_, bytes.data(), bytes.size());
    if (count < 0 && errno != EINTR) fail("write", name_);
    if (count > 0) bytes.remove_prefix(static_cast<std::size_t>(count));
  }
}

std::size_t File::read_at(std::uint64_t position, std::span<char> buffer) const {
  std::size_t done = 0;
  while (done < buffer.size()) {
    const ssize_t count = pread(fd_, buffer.data() + done, buffer.size() - done, static_cast<off_t>(position + done));
    if (count == 0) break;
    if (count < 0 && errno != EINTR) fail("read", name_);
    if (count > 0) done += static_cast<std::size_t>(count);
  }
  return done;
}

void File::write_at(std::uint64_t position, std::string_view bytes) const {
  for (std::size_t done = 0; done < bytes.size();) {
    const ssize_t count = pwrite(fd_, bytes.data() + done, bytes.size() - done, static_cast<off_t>(position + done));
    if (count < 0 && errno != EINTR) fail("write", name_);
    if (count > 0) done += static_cast<std::size_t>(count);
  }
}

std::optional<std::size_t> File::read_some(std::span<char> buffer, double seconds) {
  pollfd wanted{.fd = fd_, .events = POLLIN};
  if (poll(&wanted, 1, static_cast<int>(seconds * 1000)) <= 0) return std::nullopt;
  const ssize_t count = ::read(fd_, buffer.data(), buffer.size());
  if (count < 0 && errno != EINTR && errno != EAGAIN) fail("read", name_);
  return count < 0 ? std::nullopt : std::optional(static_cast<std::size_t>(count));
}

void File::read_ahead(Range bytes) const { os::read_ahead(fd_, bytes); }

void File::discard(Range bytes) const { os::punch_hole(fd_, bytes); }

void File::seek(std::uint64_t position) {
  if (lseek(fd_, static_cast<off_t>(position), SEEK_SET) < 0) fail("seek", name_);
}

void File::sync() {
  // EINVAL means that the file system has no such operation.
  if (fsync(fd_) != 0 && errno != EINVAL) fail("write", name_);
}

bool File::try_lock() {
  // A file system without locks must not stop a run.
  return flock(fd_, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK;
}

MappedFile::MappedFile(const File& file) : size_(file.size()) {
  if (size_ == 0) return;
  data_ = mmap(nullptr, size_, PROT_READ, MAP_PRIVATE, file.fd_, 0);
  if (data_ == MAP_FAILED && errno == ENOMEM) throw std::bad_alloc();
  if (data_ == MAP_FAILED) fail("map", file.name());
}

MappedFile::~MappedFile() {
  if (size_ > 0) munmap(data_, size_);
}

StagedPath::StagedPath(const fs::path& target, const fs::path& folder)
    : target_(resolved(target)),
      path_((folder.empty() ? target_.parent_path() : folder) /
            fmt::format(".shoal-{}-{:08x}.tmp", getpid(), std::random_device()())) {}

StagedPath::~StagedPath() { remove_tree(path_); }

void StagedPath::commit() {
  std::error_code ignored;
  const bool is_folder = fs::is_directory(path_, ignored);
  if (is_folder) File::open_folder(path_).sync();
  const bool placed = is_folder && fs::is_directory(target_, ignored)
                          ? exchange(path_, target_)
                          : std::rename(path_.c_str(), target_.c_str()) == 0;
  if (!placed) fail("write", target_);
  File::open_folder(target_.parent_path()).sync();
}

std::unique_ptr<StagedPath> make_scratch_folder(const fs::path& parent) {
  std::error_code error;
  const fs::path place = parent.empty() ? fs::temp_directory_path(error) : parent;
  if (error) fail("write temporary files", "TMPDIR", error.value());
  auto folder = std::make_unique<StagedPath>(place / "scratch");
  make_folder(folder->path(), place);
  if (parent.empty()) fs::permissions(folder->path(), fs::perms::owner_all, error);
  return folder;
}

bool is_pipe(const fs::path& path) {
  std::error_code ignored;
  return path == "-" || fs::is_other(path, ignored);
}

void make_folder(const fs::path& path, const fs::path& name) {
  std::error_code error;
  fs::create_directories(path, error);
  if (error) fail("create the folder", name, error.value());
}

void check_writable_folder(const fs::path& folder) {
  std::error_code ignored;
  fs::path existing = resolved(folder);
  while (!fs::exists(existing, ignored) && existing.has_relative_path()) existing = existing.parent_path();
  if (!fs::is_directory(existing, ignored)) fail("write a folder there", folder, ENOTDIR);
  if (access(existing.c_str(), W_OK | X_OK) != 0) fail("write a folder there", folder);
}

void remove_leftovers(const fs::path& folder) {
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, ignored)) {
    const fs::path name = entry.path().filename();
    if (name.native().starts_with(".shoal-") && name.extension() == ".tmp") remove_tree(entry.path());
  }
}

void remove_folder(const fs::path& path) {
  const StagedPath aside(path);
  if (std::rename(path.c_str(), aside.path().c_str()) != 0 && errno != ENOENT) fail("remove", path);
}

void link_file(const fs::path& from, const fs::path& to, const fs::path& name) {
  if (link(from.c_str(), to.c_str()) == 0) return;
  File source = File::open(from);
  File copy = File::create(to, name);
  std::string piece(1U << 20U, '\0');
  while (const std::size_t size = source.read(piece)) copy.write({piece.data(), size});
  copy.sync();
}

std::uint64_t write_and_sync(File file, const std::vector<std::string_view>& pieces) {
  Checksum checksum;
  for (const std::string_view piece : pieces) {
    checksum.add(piece);
    file.write(piece);
  }
  file.sync();
  return checksum.value();
}

std::uint64_t checksum_of_file(const fs::path& path, std::uint64_t most_bytes) {
  File file = File::open(path);
  Checksum checksum;
  std::string piece(1U << 20U, '\0');
  while (const std::size_t size = file.read({piece.data(), std::min<std::uint64_t>(piece.size(), most_bytes)})) {
    checksum.add({piece.data(), size});
    most_bytes -= size;
  }
  return checksum.value();
}

void write_file(const fs::path& path, std::string_view bytes) {
  StagedPath staged(path);
  write_and_sync(File::create(staged.path(), path), {bytes});
  staged.commit();
}

}  // namespace shoal
