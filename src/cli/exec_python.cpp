#include "cli/exec_python.h"

#include <fmt/format.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <system_error>

#include "base/file.h"
#include "shoal/error.h"
#include "shoal/shoal.h"

namespace shoal::cli {
namespace {

constexpr std::string_view kAdvice =
    "--cluster, --onnx, URLs and vectors as Parquet or NumPy need the Python package of this Shoal, with its extra "
    "named ray for a cluster. Install it, and put that Python on the PATH or in SHOAL_PYTHON.";

// A folder named shoal where the command runs must not be taken for the package.
constexpr const char* kScript = R"(
import sys
_, version, advice, *sys.argv[1:] = sys.argv
sys.path[:] = filter(None, sys.path)
try:
    import shoal.__main__
except ImportError:
    shoal = None
if getattr(shoal, "__version__", None) != version:
    sys.exit(f"error: {sys.executable} lacks Shoal {version}. {advice}")
sys.exit(shoal.__main__.main())
)";

std::string find_python(const fs::path& program) {
  const char* chosen = std::getenv("SHOAL_PYTHON");  // NOLINT(concurrency-mt-unsafe): no thread has started yet
  if (chosen != nullptr && *chosen != '\0') return chosen;
  const fs::path beside = program.parent_path() / "python3";
  return program.has_parent_path() && access(beside.c_str(), X_OK) == 0 ? beside.string() : "python3";
}

}  // namespace

void exec_python(const std::string& program, const std::vector<std::string>& arguments) {
  std::vector<std::string> words = {find_python(program), "-c", kScript, version(), std::string(kAdvice)};
  words.insert(words.end(), arguments.begin(), arguments.end());
  std::vector<char*> pointers(words.size() + 1);
  for (std::size_t i = 0; i < words.size(); ++i) pointers[i] = words[i].data();
  execvp(pointers[0], pointers.data());
  throw Error(fmt::format("cannot start {}: {}. {}", shown(words[0]), std::generic_category().message(errno), kAdvice));
}

}  // namespace shoal::cli
