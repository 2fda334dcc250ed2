#include "files/paths.h"

#include <fmt/format.h>
#include <fnmatch.h>
#include <glob.h>

#include <algorithm>
#include <charconv>

#include "base/file.h"
#include "base/text.h"
#include "shoal/error.h"

namespace shoal {
namespace {

bool is_hidden(const fs::path& name) { return name.native().starts_with('.') || name.native().starts_with('_'); }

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
  if (paths.empty()) throw NotFoundError(fmt::format("{}: no file matches.", printable(pattern)));
  std::sort(paths.begin(), paths.end());
  return paths;
}

std::vector<fs::path> files_in(const fs::path& folder) {
  std::vector<fs::path> files;
  std::error_code error;
  fs::recursive_directory_iterator entry(folder, fs::directory_options::follow_directory_symlink, error);
  for (; !error && entry != fs::recursive_directory_iterator(); entry.increment(error)) {
    std::error_code ignored;
    if (is_hidden(entry->path().filename())) {
      entry.disable_recursion_pending();
    } else if (!entry->is_directory(ignored)) {
      files.push_back(entry->path());
    }
  }
  if (error) throw InputError(fmt::format("{}: cannot list the folder: {}.", shown(folder), error.message()));
  if (files.empty()) throw_no_files(shown(folder));
  std::sort(files.begin(), files.end());
  return files;
}

std::string without_escapes(std::string_view text) {
  std::string plain;
  for (std::size_t at = 0; at < text.size(); ++at) {
    unsigned code = 0;
    const bool is_escape = text[at] == '%' && at + 2 < text.size() &&
                           std::from_chars(&text[at + 1], text.data() + at + 3, code, 16).ptr == text.data() + at + 3;
    plain += is_escape ? static_cast<char>(code) : text[at];
    at += is_escape ? 2 : 0;
  }
  return to_utf8(plain);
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

void add_local(const std::string& name, std::vector<DataFile>& files) {
  std::error_code ignored;
  const bool is_glob = !fs::exists(name, ignored) && name.find_first_of("*?[") != std::string::npos;
  for (const fs::path& found : is_glob ? match(name) : std::vector<fs::path>{name}) {
    for (const fs::path& path : fs::is_directory(found, ignored) ? files_in(found) : std::vector{found})
      files.push_back({{path}, shown(path), File::open(path).size(), partitions_of(path)});
  }
}

void add_remote(const std::string& url, std::vector<DataFile>& files) {
  const std::size_t query = std::min(url.find('?'), url.size());
  const std::size_t wildcard = url.find_first_of("*[", url.find('/', url.find("://") + 3));
  const std::size_t fixed = wildcard < query ? url.rfind('/', wildcard) : query;
  std::string pattern = fixed < query ? url.substr(fixed + 1, query - fixed - 1) : "";
  if (pattern.ends_with('/')) pattern += '*';
  DataFile root{.place = {url.substr(0, fixed) + url.substr(query)}, .name = printable(without_secrets(url))};
  // Google's client would keep trying for a quarter of an hour.
  if ((url.starts_with("gs:") || url.starts_with("gcs:")) && url.find("retry_limit_seconds") == std::string::npos)
    root.place.root += query < url.size() ? "&retry_limit_seconds=20" : "?retry_limit_seconds=20";

  std::vector<ArrowLibrary::Entry> entries;
  root.ask_arrow([&](ArrowLibrary& library) { entries = library.list(root.place.root); });
  if (entries.empty()) throw NotFoundError(root.name + ": there is nothing at this URL.");
  std::sort(entries.begin(), entries.end(),
            [](const auto& a, const auto& b) { return fs::path(a.path) < fs::path(b.path); });
  const std::size_t before = files.size();
  for (const auto& [path, size] : entries) {
    const fs::path parts = path;
    if (std::any_of(parts.begin(), parts.end(), is_hidden) ||
        (!pattern.empty() && fnmatch(pattern.c_str(), path.c_str(), FNM_PATHNAME | FNM_LEADING_DIR) != 0))
      continue;
    const std::string whole = without_secrets(root.place.root) + (path.empty() ? "" : "/" + path);
    files.push_back({{root.place.root, path}, printable(whole), size, partitions_of(whole)});
  }
  if (files.size() == before && !pattern.empty()) throw NotFoundError(root.name + ": no file matches.");
  if (files.size() == before) throw_no_files(root.name);
}

}  // namespace

std::vector<DataFile> find_files(const std::vector<std::string>& data, double pipe_timeout) {
  if (data.empty()) throw InputError("no data was given. Name a file, a folder or a glob.");
  if (std::count(data.begin(), data.end(), "-") > 1) throw InputError("standard input can be named only once.");
  std::vector<DataFile> files;
  for (const std::string& name : data) {
    if (name.empty()) throw InputError("the name of a data file is empty.");
    if (is_url(name)) {
      add_remote(name, files);
    } else if (is_pipe(name)) {
      files.push_back(DataFile::of_pipe(name, pipe_timeout));
    } else {
      add_local(name, files);
    }
  }
  return files;
}

}  // namespace shoal
