#include "files/join_files.h"

#include "base/checks.h"
#include "base/url.h"
#include "files/file_source.h"

namespace shoal {

TextOptions options_for_joins(const TextOptions& data) {
  return {.encoding = data.encoding,
          .decimal = data.decimal,
          .skip_bad_rows = data.skip_bad_rows,
          .cache = data.cache,
          .pipe_timeout = data.pipe_timeout};
}

std::pair<std::string, std::string> split_join(const std::string& entry) {
  const std::size_t colon = entry.rfind(':');
  require(colon != std::string::npos && colon > 0 && colon + 1 < entry.size() && entry.compare(colon, 3, "://") != 0,
          "--join", R"(a table and its key, such as "items.csv:item")", in_quotes(without_secrets(entry)));
  return {entry.substr(0, colon), entry.substr(colon + 1)};
}

std::vector<JoinSource> open_joins(const std::vector<std::string>& entries, const TextOptions& options,
                                   const std::function<bool()>& cancelled) {
  std::vector<JoinSource> tables;
  for (const std::string& entry : entries) {
    const auto [files, keys] = split_join(entry);
    tables.emplace_back(std::make_shared<FileSource>(std::vector{files}, options_for_joins(options), cancelled), keys);
  }
  return tables;
}

}  // namespace shoal
