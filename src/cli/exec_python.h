#pragma once

#include <string>
#include <vector>

namespace shoal::cli {

/// Replaces this process with the Python package's command: under the Python that SHOAL_PYTHON names, or the one beside
/// `program`, or the one on the PATH.
[[noreturn]] void exec_python(const std::string& program, const std::vector<std::string>& arguments);

}  // namespace shoal::cli
