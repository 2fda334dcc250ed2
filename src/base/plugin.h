#pragma once

#include <string>

#include "base/file.h"

namespace shoal {

/// Loads the library `file` from beside `own_binary`, or from where it is installed, and never unloads it. Returns its
/// `symbol`, or returns null and sets `cause`.
void* load_plugin(const std::string& file, const char* symbol, std::string& cause);

}  // namespace shoal
