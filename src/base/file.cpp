#include "base/file.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <poll.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>

#include "base/hash.h"
#include "base/system.h"
#include "base/text.h"
#include "shoal/error.h"

namespace shoal {
namespace {

std::int64_t modified_at(const struct stat& status) {
#ifdef __APPLE__
  const timespec time = status.st_mtimespec;
#else
  const timespec time = status.st_mtim;
#endif
  return time.tv_sec * 1'000'000'000 + time.tv_nsec;
}

}  // namespace

std::string shown(const fs::path& path) { return printable(path.string()); }

void throw_file_error(std::string_view action, const fs::path& path, int code) {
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

File File::open(const fs::path& path) {
  // Without O_NONBLOCK, opening a pipe would wait for a writer.
  File file(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK), path);
  struct stat status {};
  if (file.fd_ < 0 || fstat(file.fd_, &status) != 0) throw_file_error("read", path);
  if (!S_ISREG(status.st_mode)) {
    throw InputError(fmt::format("{}: is not a regular file. Save the data to a file first.", shown(path)));
  }
  return file;
}

File File::create(const fs::path& path, const fs::path& name) {
  const int fd = ::open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
  if (fd < 0) throw_file_error("write", name);
  return {fd, name};
}

File File::standard_output() {
  const int fd = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0);
  if (fd < 0) throw_file_error("write", "standard output");
  return {fd, "standard output"};
}

File File::open_folder(const fs::path& path) {
  const int fd = ::open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (fd < 0) throw_file_error("open the folder", path);
  return {fd, path};
}

File File::open_pipe(const fs::path& path) {
  const fs::path name = path == "-" ? "standard input" : path;
  File file(path == "-" ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0)
                        : ::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY),
            name);
  if (file.fd_ < 0) throw_file_error("read", name);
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
  if (file.fd_ < 0) throw_file_error("write", file.name_);
  unlink(path.c_str());
  return file;
}

File::~File() {
  if (fd_ >= 0) close(fd_);
}

std::uint64_t File::size() const {
  struct stat status {};
  if (fstat(fd_, &status) != 0) throw_file_error("read", name_);
  return static_cast<std::uint64_t>(status.st_size);
}

std::int64_t File::modified() const {
  struct stat status {};
  if (fstat(fd_, &status) != 0) throw_file_error("read", name_);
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
    if (count < 0 && errno != EINTR) throw_file_error("read", name_);
    if (count > 0) done += static_cast<std::size_t>(count);
  }
  return done;
}

void File::write(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = ::write(fd_, bytes.data(), bytes.size());
    if (count < 0 && errno != EINTR) throw_file_error("write", name_);
    if (count > 0) bytes.remove_prefix(static_cast<std::size_t>(count));
  }
}

std::size_t File::read_at(std::uint64_t position, std::span<char> buffer) const {
  std::size_t done = 0;
  while (done < buffer.size()) {
    const ssize_t count = pread(fd_, buffer.data() + done, buffer.size() - done, static_cast<off_t>(position + done));
    if (count == 0) break;
    if (count < 0 && errno != EINTR) throw_file_error("read", name_);
    if (count > 0) done += static_cast<std::size_t>(count);
  }
  return done;
}

void File::write_at(std::uint64_t position, std::string_view bytes) const {
  for (std::size_t done = 0; done < bytes.size();) {
    const ssize_t count = pwrite(fd_, bytes.data() + done, bytes.size() - done, static_cast<off_t>(position + done));
    if (count < 0 && errno != EINTR) throw_file_error("write", name_);
    if (count > 0) done += static_cast<std::size_t>(count);
  }
}

std::optional<std::size_t> File::read_some(std::span<char> buffer, double seconds) {
  pollfd wanted{.fd = fd_, .events = POLLIN};
  if (poll(&wanted, 1, static_cast<int>(seconds * 1000)) <= 0) return std::nullopt;
  const ssize_t count = ::read(fd_, buffer.data(), buffer.size());
  if (count < 0 && errno != EINTR && errno != EAGAIN) throw_file_error("read", name_);
  return count < 0 ? std::nullopt : std::optional(static_cast<std::size_t>(count));
}

void File::read_ahead(Range bytes) const { os::read_ahead(fd_, bytes); }

void File::discard(Range bytes) const { os::punch_hole(fd_, bytes); }

void File::seek(std::uint64_t position) {
  if (lseek(fd_, static_cast<off_t>(position), SEEK_SET) < 0) throw_file_error("seek", name_);
}

void File::sync() {
  // EINVAL means that the file system has no such operation.
  if (fsync(fd_) != 0 && errno != EINVAL) throw_file_error("write", name_);
}

bool File::try_lock() {
  // A file system without locks must not stop a run.
  return flock(fd_, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK;
}

MappedFile::MappedFile(const File& file) : size_(file.size()) {
  if (size_ == 0) return;
  data_ = mmap(nullptr, size_, PROT_READ, MAP_PRIVATE, file.fd_, 0);
  if (data_ == MAP_FAILED && errno == ENOMEM) throw std::bad_alloc();
  if (data_ == MAP_FAILED) throw_file_error("map", file.name());
}

MappedFile::~MappedFile() {
  if (size_ > 0) munmap(data_, size_);
}

bool is_pipe(const fs::path& path) {
  std::error_code ignored;
  return path == "-" || fs::is_other(path, ignored);
}

void make_folder(const fs::path& path, const fs::path& name) {
  std::error_code error;
  fs::create_directories(path, error);
  if (error) throw_file_error("create the folder", name, error.value());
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

}  // namespace shoal
