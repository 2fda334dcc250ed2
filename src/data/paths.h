#pragma once

#include <string>
#include <vector>

#include "base/file.h"

namespace shoal {

/// The files that `data` names, in order. A folder or a glob stands for its files, sorted by path. In a folder,
/// names that start with "." or "_" are passed over.
std::vector<fs::path> expand_paths(const std::vector<std::string>& data);

}  // namespace shoal
