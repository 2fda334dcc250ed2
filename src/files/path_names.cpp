#include "files/path_names.h"

#include "base/url.h"

namespace shoal {

bool is_hidden(const fs::path& name, bool is_folder) {
  const std::string& text = name.native();
  return text.starts_with('.') || (text.starts_with('_') && !(is_folder && text.find('=') != std::string::npos));
}

Partitions partitions_of(const fs::path& file) {
  Partitions partitions;
  for (const fs::path& folder : file.parent_path()) {
    const std::string_view name = folder.native();
    const std::size_t equals = name.find('=');
    if (equals == 0 || equals == std::string_view::npos) continue;
    const std::string value = percent_decode(name.substr(equals + 1));
    partitions.emplace_back(percent_decode(name.substr(0, equals)), value == "__HIVE_DEFAULT_PARTITION__" ? "" : value);
  }
  // Of two partitions with one name, the inner one counts.
  for (std::size_t i = partitions.size(); i-- > 0;) {
    for (std::size_t outer = 0; outer < i; ++outer) {
      if (partitions[outer].first == partitions[i].first) partitions[outer].second = partitions[i].second;
    }
  }
  return partitions;
}

fs::path without_last_slash(const fs::path& path) { return path.has_filename() ? path : path.parent_path(); }

}  // namespace shoal
