#include "base/atomic_files.h"

#include <fmt/format.h>
#include <unistd.h>

#include <cstdio>
#include <random>

#include "base/hash.h"
#include "base/system.h"

namespace shoal {
namespace {

/// Returns where `path` leads, so that replacing that file keeps a symbolic link to it in place.
fs::path resolved(const fs::path& path) {
  std::error_code error;
  fs::path result = fs::weakly_canonical(fs::absolute(path, error), error);
  if (error) throw_file_error("write", path, error.value());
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

/// Removes a file or a folder, to which another host may still be adding a file.
void remove_tree(const fs::path& path) {
  constexpr int kMostTries = 5;
  std::error_code error;
  for (int tries = 0; tries == 0 || (error && tries < kMostTries); ++tries) fs::remove_all(path, error);
}

}  // namespace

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
  if (!placed) throw_file_error("write", target_);
  File::open_folder(target_.parent_path()).sync();
}

std::unique_ptr<StagedPath> make_scratch_folder(const fs::path& parent) {
  std::error_code error;
  const fs::path place = parent.empty() ? fs::temp_directory_path(error) : parent;
  if (error) throw_file_error("write temporary files", "TMPDIR", error.value());
  auto folder = std::make_unique<StagedPath>(place / "scratch");
  make_folder(folder->path(), place);
  if (parent.empty()) fs::permissions(folder->path(), fs::perms::owner_all, error);
  return folder;
}

void check_writable_folder(const fs::path& folder) {
  std::error_code ignored;
  fs::path existing = resolved(folder);
  while (!fs::exists(existing, ignored) && existing.has_relative_path()) existing = existing.parent_path();
  if (!fs::is_directory(existing, ignored)) throw_file_error("write a folder there", folder, ENOTDIR);
  if (access(existing.c_str(), W_OK | X_OK) != 0) throw_file_error("write a folder there", folder);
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
  if (std::rename(path.c_str(), aside.path().c_str()) != 0 && errno != ENOENT) throw_file_error("remove", path);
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

void write_file(const fs::path& path, std::string_view bytes) {
  StagedPath staged(path);
  write_and_sync(File::create(staged.path(), path), {bytes});
  staged.commit();
}

}  // namespace shoal
