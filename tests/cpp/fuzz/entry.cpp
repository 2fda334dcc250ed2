// libFuzzer's entry points. SHOAL_FUZZ_TARGET names the target, and the first argument its corpus.

#include <cstdint>
#include <cstdlib>

#include "targets.h"

namespace {

shoal::fuzz::Target find_target() {
  const char* name = std::getenv("SHOAL_FUZZ_TARGET");  // NOLINT(concurrency-mt-unsafe): nothing sets it
  for (const shoal::fuzz::Target& target : shoal::fuzz::all_targets()) {
    if (name != nullptr && target.name == name) return target;
  }
  throw std::invalid_argument("set SHOAL_FUZZ_TARGET to text, model, wire or request");
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming, readability-non-const-parameter): libFuzzer's signatures
extern "C" int LLVMFuzzerInitialize(int* count, char*** arguments) {
  if (*count < 2 || !shoal::fs::is_directory((*arguments)[1])) return 0;
  int number = 0;
  for (const std::string& seed : find_target().seeds())
    shoal::fuzz::put(shoal::fs::path((*arguments)[1]) / std::to_string(number++), seed);
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  static const shoal::fuzz::Target target = find_target();
  target({reinterpret_cast<const char*>(data), size});
  return 0;
}
// NOLINTEND(readability-identifier-naming, readability-non-const-parameter)
