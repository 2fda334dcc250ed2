#include "files/paths.h"

#include <fmt/format.h>
#include <fnmatch.h>
#include <glob.h>

#include <algorithm>
#include <array>

#include "base/file.h"
#include "base/text.h"
#include "files/table_folders.h"
#include "shoal/error.h"

namespace shoal {
namespace {

using Naming = TableFolders::Naming;

/// A folder such as "_day=1" is a partition, and so is not hidden.
bool is_hidden(const fs::path& name, bool is_folder) {
  const std::string& text = name.native();
  return text.starts_with('.') || (text.starts_with('_') && !(is_folder && text.find('=') != std::string::npos));
}

/// Whether a wildcard of `pattern`, or a folder that it matched, led to a hidden name in `path`. A part of the pattern
/// that starts as a hidden name does asks for such names.
bool is_hidden_under(const fs::path& pattern, const fs::path& path, bool is_folder) {
  auto asked = pattern.begin();
  for (auto part = path.begin(); part != path.end(); ++part) {
    const bool is_asked_for = asked != pattern.end() && is_hidden(*asked++, false);
    if (!is_asked_for && is_hidden(*part, is_folder || std::next(part) != path.end())) return true;
  }
  return false;
}

/// Whether the path is, or lies in, what Spark and its like leave beside their output.
bool is_bookkeeping(const std::string& path) {
  constexpr std::array kPatterns = {"_SUCCESS",         "_temporary",      "_committed_*", "_started_*",   "_metadata",
                                    "_common_metadata", "_spark_metadata", "_delta_log",   "_change_data", ".*.crc"};
  return std::ranges::any_of(fs::path(path), [&](const fs::path& part) {
    return std::ranges::any_of(kPatterns, [&](const char* pattern) { return fnmatch(pattern, part.c_str(), 0) == 0; });
  });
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
  const std::size_t hidden = std::erase_if(paths, [&](const fs::path& path) {
    std::error_code ignored;
    return is_hidden_under(pattern, path, fs::is_directory(path, ignored));
  });
  if (paths.empty()) {
    throw NotFoundError(fmt::format("{}: no file matches.{}", printable(pattern),
                                    hidden > 0 ? R"( A wildcard skips names that start with "_".)" : ""));
  }
  std::sort(paths.begin(), paths.end());
  return paths;
}

std::vector<fs::path> files_in(const fs::path& folder) {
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
  if (files.empty()) throw_no_files(shown(folder));
  std::sort(files.begin(), files.end());
  return files;
}

Partitions partitions_of(const fs::path& file) {
  Partitions partitions;
  for (const fs::path& folder : file.parent_path()) {
    const std::string_view name = folder.native();
    const std::size_t equals = name.find('=');
    if (equals == 0 || equals == std::string_view::npos) continue;
    const std::string value = without_escapes(name.substr(equals + 1));
    partitions.emplace_back(without_escapes(name.substr(0, equals)),
                            value == "__HIVE_DEFAULT_PARTITION__" ? "" : value);
  }
  // Of two with one name, the inner counts.
  for (std::size_t i = partitions.size(); i-- > 0;) {
    for (std::size_t outer = 0; outer < i; ++outer) {
      if (partitions[outer].first == partitions[i].first) partitions[outer].second = partitions[i].second;
    }
  }
  return partitions;
}

fs::path without_last_slash(const fs::path& path) { return path.has_filename() ? path : path.parent_path(); }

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

/// All files below one URL.
class RemoteFolder {
 public:
  /// `query` is the part of the URL from "?" on. Messages call the URL `name`.
  RemoteFolder(const std::string& url, const std::string& query, const std::string& name, double timeout)
      : url_(url), query_(query), name_(name), timeout_(timeout), path_(without_last_slash(without_escapes(url))) {
    const DataFile root{.place = {url + query, "", timeout}, .name = name};
    std::vector<ArrowLibrary::Entry> entries;
    root.ask_arrow([&](ArrowLibrary& library) { entries = library.list(root.place); });
    for (const auto& [inner, size] : entries) {
      const std::string whole = without_secrets(root.place.root) + (inner.empty() ? "" : "/" + inner);
      files_.push_back({inner.empty() ? path_ : path_ / inner,
                        {{root.place.root, inner, timeout}, printable(whole), size, partitions_of(whole)}});
    }
    std::ranges::sort(files_, {}, &ListedFile::path);
  }

  const fs::path& path() const { return path_; }
  const std::vector<ListedFile>& files() const { return files_; }

  /// This is a `TableFolders::Lister`.
  std::vector<ListedFile> files_directly_in(const fs::path& folder) const {
    if (!folder.native().starts_with(path_.native() + "/")) return files_in_log_above(folder);
    std::vector<ListedFile> found;
    auto file = std::ranges::lower_bound(files_, folder, {}, &ListedFile::path);
    for (; file != files_.end() && file->path.native().starts_with(folder.native()); ++file) {
      if (file->path.parent_path() == folder) found.push_back(*file);
    }
    return found;
  }

 private:
  /// Outside the URL that the user gave, only a table's hidden log is asked for, and the user may have no right to it.
  std::vector<ListedFile> files_in_log_above(const fs::path& log) const {
    fs::path url = without_last_slash(url_);
    for (fs::path at = path_; at.native().size() > log.parent_path().native().size(); at = at.parent_path())
      url = url.parent_path();
    if (!is_hidden(log.filename(), true) || !is_url(url.native())) return {};
    try {
      std::vector<ListedFile> found = RemoteFolder(url / log.filename(), query_, name_, timeout_).files_;
      std::erase_if(found, [&](const ListedFile& file) { return file.path.parent_path() != log; });
      return found;
    } catch (const InputError&) {
      return {};
    }
  }

  std::string url_;
  std::string query_;
  std::string name_;
  double timeout_;
  fs::path path_;  ///< The URL without its escapes.
  std::vector<ListedFile> files_;
};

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
      if (!is_hidden_under(pattern, inner, false) &&
          (pattern.empty() || fnmatch(pattern.c_str(), inner.c_str(), FNM_PATHNAME | FNM_LEADING_DIR) == 0))
        listed.push_back(each);
    }
    if (listed.empty() && !pattern.empty()) throw NotFoundError(name + ": no file matches.");
    if (listed.empty()) throw_no_files(name);
    // Looking round a single file would take further requests.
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
