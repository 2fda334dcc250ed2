#pragma once

#include <string>
#include <vector>

namespace shoal::cli {

/// Runs the `shoal` command with the `arguments` that follow `program`, and returns the exit status.
int run(const std::string& program, const std::vector<std::string>& arguments);

}  // namespace shoal::cli
