#pragma once

#include <string>
#include <vector>

#include "base/file.h"
#include "files/data_file.h"

namespace shoal {

/// Returns the files that `data` names, in order. A folder or a glob stands for its files, sorted by path, at a URL
/// too, less those that a Delta table no longer uses. A folder or a URL leaves out names that start with "." or "_",
/// and a local glob only a writer's bookkeeping. Folders named "key=value" are partitions. `timeout` limits, in
/// seconds, the waits for a pipe and a store's retries.
std::vector<DataFile> find_files(const std::vector<std::string>& data, double timeout);

/// Returns the files in a local folder and its subfolders, sorted by path, but for hidden ones. There may be none.
std::vector<fs::path> list_folder(const fs::path& folder);

}  // namespace shoal
