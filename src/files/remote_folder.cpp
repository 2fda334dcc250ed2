#include "files/remote_folder.h"

#include <algorithm>

#include "base/text.h"
#include "base/url.h"
#include "files/path_names.h"
#include "shoal/error.h"

namespace shoal {

RemoteFolder::RemoteFolder(const std::string& url, const std::string& query, const std::string& name, double timeout)
    : url_(url), query_(query), name_(name), timeout_(timeout), path_(without_last_slash(percent_decode(url))) {
  const DataFile root{.place = {url + query, "", timeout}, .name = name};
  std::vector<ArrowLibrary::Entry> entries;
  root.call_arrow([&](ArrowLibrary& library) { entries = library.list(root.place); });
  for (const auto& [inner, size] : entries) {
    const std::string whole = without_secrets(root.place.root) + (inner.empty() ? "" : "/" + inner);
    files_.push_back({inner.empty() ? path_ : path_ / inner,
                      {{root.place.root, inner, timeout}, printable(whole), size, partitions_of(whole)}});
  }
  std::ranges::sort(files_, {}, &ListedFile::path);
}

std::vector<ListedFile> RemoteFolder::files_directly_in(const fs::path& folder) const {
  if (!folder.native().starts_with(path_.native() + "/")) return files_in_log_above(folder);
  std::vector<ListedFile> found;
  auto file = std::ranges::lower_bound(files_, folder, {}, &ListedFile::path);
  for (; file != files_.end() && file->path.native().starts_with(folder.native()); ++file) {
    if (file->path.parent_path() == folder) found.push_back(*file);
  }
  return found;
}

std::vector<ListedFile> RemoteFolder::files_in_log_above(const fs::path& log) const {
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

}  // namespace shoal
