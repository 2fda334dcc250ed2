#include "files/part_files.h"

#include <fmt/format.h>

#include "base/messages.h"
#include "base/url.h"
#include "shoal/error.h"

namespace shoal {

std::string name_of_part(int part, int parts) { return fmt::format("part-{:05}-of-{:05}.csv", part, parts); }

void make_parts_folder(const fs::path& folder, int parts, bool writes_all) {
  std::error_code ignored;
  if (folder.empty() || folder == "-" || is_url(folder.native()) || fs::is_regular_file(folder, ignored))
    throw InputError(format_message("{--out} must name a folder for the parts, which all hosts see."));
  make_folder(folder, folder);
  const std::string first = name_of_part(0, parts);
  const std::string ending = first.substr(first.find("-of-"));
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, ignored)) {
    const std::string name = entry.path().filename();
    if (!name.starts_with("part-") || (!writes_all && name.ends_with(ending))) continue;
    throw InputError(format_message("{}: is left from another job. Remove its parts, or choose another {--out}.",
                                    shown(entry.path())));
  }
}

}  // namespace shoal
