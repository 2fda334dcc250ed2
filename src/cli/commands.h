#pragma once

#include <string>
#include <vector>

namespace shoal::cli {

/// The `shoal` command. `arguments` are those after `program`. Returns the exit status.
int run(const std::string& program, const std::vector<std::string>& arguments);

}  // namespace shoal::cli
