#include "files/followed_files.h"

#include <fmt/format.h>

#include "base/clock.h"
#include "base/hash.h"
#include "base/messages.h"
#include "base/report.h"
#include "base/text.h"
#include "base/utf8.h"
#include "files/paths.h"

namespace shoal {
namespace {

std::uint64_t checksum_before(const File& file, std::uint64_t end) {
  std::string bytes(std::min<std::uint64_t>(end, 4096), '\0');
  bytes.resize(file.read_at(end - bytes.size(), bytes));
  return hash_bytes(bytes);
}

/// Returns whether a name is one under which programs write a file before they rename it.
bool is_temporary_name(const std::string& name) {
  constexpr std::array kEndings = {".tmp",        ".temp",       ".part",      ".partial",
                                   ".inprogress", ".crdownload", "._COPYING_", "~"};
  return std::ranges::any_of(kEndings, [&](const char* ending) { return name.ends_with(ending); });
}

/// A listing fails if a sub-folder is removed meanwhile.
std::vector<fs::path> list_changing_folder(const fs::path& folder) {
  constexpr int kMostTries = 100;
  for (int tries = 1;; ++tries) {
    try {
      return list_folder(folder);
    } catch (const InputError&) {
      if (tries == kMostTries) throw;
    }
  }
}

}  // namespace

void FileProgress::note_read(const File& file, const FileStatus& status, std::uint64_t end) {
  inode = status.inode;
  modified = status.modified;
  read_bytes = end;
  checksum = checksum_before(file, end);
}

bool FileProgress::is_intact_in(const fs::path& path, const FileStatus& status) const {
  if (read_bytes == 0 || (status.inode == inode && status.modified == modified && status.size >= read_bytes))
    return true;
  try {
    return checksum_before(File::open(path), read_bytes) == checksum;
  } catch (const NotFoundError&) {
    return true;  // The next listing will show where it has gone.
  }
}

FollowedFiles::FollowedFiles(fs::path root) : root_(std::move(root)), is_folder_(fs::is_directory(root_)) {
  if (!FileStatus::of(root_))
    throw NotFoundError(format_message(
        "{}: there is no such folder or file. {--follow} takes one of those or a pipe, but no glob.", shown(root_)));
  if (FileStatus::of(root_ / "_delta_log"))
    throw InputError(format_message(
        "{}: is a Delta table, which rewrites its files, so {--follow} would use rows twice.", shown(root_)));
}

std::map<std::string, FileStatus> FollowedFiles::list() const {
  std::map<std::string, FileStatus> found;
  for (const fs::path& path : is_folder_ ? list_changing_folder(root_) : std::vector{root_}) {
    const std::optional<FileStatus> status = FileStatus::of(path);
    const std::string name = is_folder_ ? path.lexically_relative(root_) : path.filename();
    if (status && !(is_folder_ && is_temporary_name(name))) found.emplace(name, *status);
  }
  return found;
}

std::vector<std::string> FollowedFiles::find_unused(const Context& context) {
  const std::map<std::string, FileStatus> present = list();
  // A file that is renamed during a listing may be in it under neither name.
  constexpr double kLongestAbsence = 60;
  const double time = now();
  for (const auto& [name, progress] : progress_) {
    const auto found = present.find(name);
    if (found == present.end() || found->second.inode != progress.inode) moved_[progress.inode] = {progress, time};
  }
  std::erase_if(progress_, [&](const auto& entry) { return !present.contains(entry.first); });

  std::vector<std::string> unused;
  for (const auto& [name, status] : present) {
    FileProgress& progress = progress_[name];
    if (const auto moved =
            progress.inode != status.inode ? moved_.extract(status.inode) : decltype(moved_)::node_type()) {
      // A new file may get the inode of one that was deleted.
      const FileProgress& before = moved.mapped().progress;
      const bool is_the_same = status.modified == before.modified || status.size > before.read_bytes;
      if (is_the_same && before.is_intact_in(path_of(name), status)) progress = before;
    }
    if (!progress.is_intact_in(path_of(name), status)) {
      warn(context, fmt::format("{}: the file has been replaced, so it is read from its start.", shown(path_of(name))));
      progress = {};
    }
    progress.inode = status.inode;
    progress.modified = status.modified;
    if (status.size > (progress.is_used_up ? progress.read_bytes : progress.start)) unused.push_back(name);
  }
  std::erase_if(moved_, [&](const auto& entry) { return time > entry.second.at + kLongestAbsence; });
  return unused;
}

Json FollowedFiles::to_json(const std::string& open, std::uint64_t rows) const {
  Json files = Json::array();
  for (const auto& [name, own] : progress_) {
    if (own.read_bytes == 0) continue;
    // JSON holds only UTF-8.
    const Json stored_name = is_utf8(name) ? Json(name) : Json(std::vector<unsigned char>(name.begin(), name.end()));
    files.push_back({{"name", stored_name},
                     {"start", own.start},
                     {"line", own.line},
                     {"rows", name == open ? rows : own.rows},
                     {"is_whole", own.is_used_up},
                     {"inode", own.inode},
                     {"modified", own.modified},
                     {"read_bytes", own.read_bytes},
                     {"xxh3", in_hex(own.checksum)}});
  }
  return files;
}

void FollowedFiles::restore(const Json& json) {
  progress_.clear();
  moved_.clear();
  for (const Json& file : json) {
    const Json& stored_name = file.at("name");
    std::string name = stored_name.is_string() ? stored_name.get<std::string>() : "";
    for (std::size_t i = 0; stored_name.is_array() && i < stored_name.size(); ++i) name += stored_name[i].get<char>();
    progress_[name] = {
        file.at("start"), file.at("line"),     file.at("rows"),       file.at("is_whole"),
        file.at("inode"), file.at("modified"), file.at("read_bytes"), from_hex(file.at("xxh3").get<std::string>())};
  }
}

}  // namespace shoal
