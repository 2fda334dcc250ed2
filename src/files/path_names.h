#pragma once

#include "base/file.h"
#include "data/sample.h"

// These functions interpret the names in a path, whether it is local or a URL.

namespace shoal {

/// Returns whether a name starts with "." or "_". A folder such as "_day=1" is a partition, and so is not hidden.
bool is_hidden(const fs::path& name, bool is_folder);

/// Returns the keys and values of the folders named "key=value" above a file.
Partitions partitions_of(const fs::path& file);

fs::path without_last_slash(const fs::path& path);

}  // namespace shoal
