#pragma once

#include <string>
#include <vector>

#include "files/data_file.h"

namespace shoal {

/// The files that `data` names, in order. A folder or a glob stands for its files, sorted by path, at a URL too. In a
/// folder, names that start with "." or "_" are passed over. Folders named "key=value" are partitions.
std::vector<DataFile> find_files(const std::vector<std::string>& data, double pipe_timeout);

}  // namespace shoal
