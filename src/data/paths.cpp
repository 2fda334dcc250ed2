#include "data/paths.h"

#include <fmt/format.h>
#include <glob.h>

#include <algorithm>

#include "base/text.h"
#include "shoal/error.h"

namespace shoal {
namespace {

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
    const char first = entry->path().filename().native()[0];
    std::error_code ignored;
    if (first == '.' || first == '_') {
      entry.disable_recursion_pending();
    } else if (!entry->is_directory(ignored)) {
      files.push_back(entry->path());
    }
  }
  if (error) throw InputError(fmt::format("{}: cannot list the folder: {}.", shown(folder), error.message()));
  if (files.empty()) throw InputError(fmt::format("{}: the data is empty: the folder has no files.", shown(folder)));
  std::sort(files.begin(), files.end());
  return files;
}

}  // namespace

std::vector<fs::path> expand_paths(const std::vector<std::string>& data) {
  if (data.empty()) throw InputError("no data was given. Name a file, a folder or a glob.");
  std::vector<fs::path> files;
  std::error_code ignored;
  for (const std::string& name : data) {
    if (name.empty()) throw InputError("the name of a data file is empty.");
    const bool is_glob = !fs::exists(name, ignored) && name.find_first_of("*?[") != std::string::npos;
    for (const fs::path& path : is_glob ? match(name) : std::vector<fs::path>{name}) {
      const std::vector<fs::path> found = fs::is_directory(path, ignored) ? files_in(path) : std::vector{path};
      files.insert(files.end(), found.begin(), found.end());
    }
  }
  return files;
}

}  // namespace shoal
