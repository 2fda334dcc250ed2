#include "files/paths.h"

#include <fmt/format.h>
#include <fnmatch.h>
#include <glob.h>

#include <algorithm>
#include <array>

#include "base/file.h"
#include "base/text.h"
#include "base/url.h"
#include "files/path_names.h"
#include "files/remote_folder.h"
#include "files/table_folders.h"
#include "shoal/error.h"

namespace shoal {
namespace {

using Naming = TableFolders::Naming;

/// Returns whether the name is one of those that Spark and its like leave beside their output.
bool is_bookkeeping_name(const fs::path& name) {
  constexpr std::array kPatterns = {"_SUCCESS",        "_temporary", "_metadata",    "_common_metadata",
                                    "_spark_metadata", "_delta_log", "_change_data", ".*.crc"};
  const auto matches = [&](const char* pattern) { return fnmatch(pattern, name.c_str(), 0) == 0; };
  const bool is_commit_marker = (matches("_committed_*") || matches("_started_*")) && !matches("*.*");
  return is_hidden(name, false) && (is_commit_marker || std::ranges::any_of(kPatterns, matches));
}

bool is_bookkeeping(const std::string& path) { return std::ranges::any_of(fs::path(path), is_bookkeeping_name); }

/// Returns whether a wildcard of `pattern`, or a folder that it matched, led to a part of `path` that `is_skipped`.
/// `is_skipped` gets the part, and whether more follow. A part of the pattern that starts as a hidden name does asks
/// for such names.
template <typename IsSkipped>
bool is_skipped_under(const fs::path& pattern, const fs::path& path, const IsSkipped& is_skipped) {
  auto asked = pattern.begin();
  for (auto part = path.begin(); part != path.end(); ++part) {
    const bool is_asked_for = asked != pattern.end() && is_hidden(*asked++, false);
    if (!is_asked_for && is_skipped(*part, std::next(part) != path.end())) return true;
  }
  return false;
}

[[noreturn]] void throw_no_files(const std::string& folder) {
  throw InputError(fmt::format("{}: the data is empty: the folder has no files.", folder));
}

std::vector<fs::path> match(const std::string& pattern) {
  glob_t found{};
  std::vector<fs::path> paths;
  // NOLINTNEXTLINE(concurrency-mt-unsafe): only the expansion of "~" is unsafe, and it is not asked for
  if (glob(pattern.c_str(), GLOB_NOSORT, nullptr, &found) == 0) {
    paths.assign(found.gl_pathv, found.gl_pathv + found.gl_pathc);
  }
  globfree(&found);
  const std::size_t skipped = std::erase_if(paths, [&](const fs::path& path) {
    return is_skipped_under(pattern, path,
                            [](const fs::path& part, bool /*is_folder*/) { return is_bookkeeping_name(part); });
  });
  if (paths.empty()) {
    throw NotFoundError(fmt::format("{}: no file matches.{}", printable(pattern),
                                    skipped > 0 ? " A wildcard skips bookkeeping, such as _SUCCESS." : ""));
  }
  std::sort(paths.begin(), paths.end());
  return paths;
}

std::vector<fs::path> files_in(const fs::path& folder) {
  std::vector<fs::path> files = list_folder(folder);
  if (files.empty()) throw_no_files(shown(folder));
  return files;
}

fs::path full_path(const fs::path& path) {
  return without_last_slash(fs::absolute(path.empty() ? "." : path).lexically_normal());
}

std::vector<ListedFile> local_files_directly_in(const fs::path& folder) {
  std::vector<ListedFile> files;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error); !error && entry != fs::directory_iterator();
       entry.increment(error)) {
    // Most of these files are never read, so they are not opened here.
    std::error_code unknown;
    const std::uint64_t size = entry->file_size(unknown);
    if (!unknown) files.push_back({entry->path(), {{entry->path()}, shown(entry->path()), size}});
  }
  return files;
}

/// Expands the files, folders, globs and URLs that a user names into a list of data files. Of a Delta table, it keeps
/// only the current files.
class FileFinder {
 public:
  void add_local(const std::string& name) {
    std::error_code ignored;
    const std::size_t wildcard = fs::exists(name, ignored) ? std::string::npos : name.find_first_of("*?[");
    const bool is_glob = wildcard != std::string::npos;
    std::vector<ListedFile> listed;
    for (const fs::path& found : is_glob ? match(name) : std::vector<fs::path>{name}) {
      for (const fs::path& path : fs::is_directory(found, ignored) ? files_in(found) : std::vector{found}) {
        listed.push_back({full_path(path), DataFile::of_path(path)});
        listed.back().file.partitions = partitions_of(path);
      }
    }
    const Naming naming = is_glob ? Naming::kGlob : fs::is_directory(name, ignored) ? Naming::kFolder : Naming::kFile;
    const fs::path fixed = name.substr(0, wildcard);
    add(listed, full_path(naming == Naming::kFolder ? fixed : fixed.parent_path()), naming, local_files_directly_in);
  }

  void add_remote(const std::string& url, double timeout) {
    const std::size_t query = std::min(url.find('?'), url.size());
    const std::size_t wildcard = url.find_first_of("*[", url.find('/', url.find("://") + 3));
    const std::size_t fixed = wildcard < query ? url.rfind('/', wildcard) : query;
    std::string pattern = fixed < query ? url.substr(fixed + 1, query - fixed - 1) : "";
    if (pattern.ends_with('/')) pattern += '*';
    const std::string name = printable(without_secrets(url));
    const RemoteFolder root(url.substr(0, fixed), with_retry_limit(url, timeout).substr(query), name, timeout);
    if (root.files().empty()) throw NotFoundError(name + ": there is nothing at this URL.");
    std::vector<ListedFile> listed;
    for (const ListedFile& each : root.files()) {
      const std::string& inner = each.file.place.path;
      if (!is_skipped_under(pattern, inner, is_hidden) &&
          (pattern.empty() || fnmatch(pattern.c_str(), inner.c_str(), FNM_PATHNAME | FNM_LEADING_DIR) == 0))
        listed.push_back(each);
    }
    if (listed.empty() && !pattern.empty()) throw NotFoundError(name + ": no file matches.");
    if (listed.empty()) throw_no_files(name);
    // Looking around a single file would take further requests.
    if (listed[0].path == root.path()) return files.push_back(listed[0].file);
    add(listed, root.path(), pattern.empty() ? Naming::kFolder : Naming::kGlob,
        [&](const fs::path& folder) { return root.files_directly_in(folder); });
  }

  std::vector<DataFile> files;

 private:
  void add(std::vector<ListedFile>& listed, const fs::path& base, Naming naming, const TableFolders::Lister& list) {
    tables_.keep_current(listed, base, naming, list);
    for (ListedFile& each : listed) files.push_back(std::move(each.file));
  }

  TableFolders tables_;
};

}  // namespace

std::vector<fs::path> list_folder(const fs::path& folder) {
  std::vector<fs::path> files;
  std::error_code error;
  fs::recursive_directory_iterator entry(folder, fs::directory_options::follow_directory_symlink, error);
  for (; !error && entry != fs::recursive_directory_iterator(); entry.increment(error)) {
    std::error_code ignored;
    const bool is_folder = entry->is_directory(ignored);
    if (is_hidden(entry->path().filename(), is_folder)) {
      entry.disable_recursion_pending();
    } else if (!is_folder) {
      files.push_back(entry->path());
    }
  }
  if (error) throw InputError(fmt::format("{}: cannot list the folder: {}.", shown(folder), error.message()));
  std::sort(files.begin(), files.end());
  return files;
}

std::vector<DataFile> find_files(const std::vector<std::string>& data, double timeout) {
  if (data.empty()) throw InputError("no data was given. Name a file, a folder or a glob.");
  if (std::count(data.begin(), data.end(), "-") > 1) throw InputError("standard input can be named only once.");
  // The shell expands a glob before Shoal sees it. Bookkeeping that stands among other names came that way.
  const bool has_data = !std::ranges::all_of(data, is_bookkeeping);
  FileFinder finder;
  for (const std::string& name : data) {
    if (name.empty()) throw InputError("the name of a data file is empty.");
    if (is_url(name)) {
      finder.add_remote(name, timeout);
    } else if (is_pipe(name)) {
      finder.files.push_back(DataFile::of_pipe(name, timeout));
    } else if (!has_data || !is_bookkeeping(name)) {
      finder.add_local(name);
    }
  }
  if (finder.files.empty()) {
    throw InputError(fmt::format("{}: the data is empty: none of the files is current in its Delta table.",
                                 printable(without_secrets(data[0]))));
  }
  return std::move(finder.files);
}

}  // namespace shoal
