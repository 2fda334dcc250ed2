#pragma once

#include <string>

#include "base/file.h"

namespace shoal {

/// The program or library that holds this code.
fs::path own_binary();

/// Loads the library `file` from beside that, or from where it is installed, for good. Returns its `symbol`, or null
/// and the `cause`.
void* load_plugin(const std::string& file, const char* symbol, std::string& cause);

}  // namespace shoal
