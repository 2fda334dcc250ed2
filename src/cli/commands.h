#pragma once

#include <string>
#include <vector>

namespace shoal::cli {

/// The `shoal` command. `arguments` are those after the program's name. Returns the exit status.
int run(const std::vector<std::string>& arguments);

}  // namespace shoal::cli
