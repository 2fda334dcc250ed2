#include "files/arrow_library.h"

#include <fmt/format.h>

#include <mutex>

#include "base/plugin.h"
#include "base/text.h"
#include "shoal/error.h"

namespace shoal {
namespace {

ArrowLibrary*& chosen() {
  static ArrowLibrary* library = nullptr;
  return library;
}

}  // namespace

void use_arrow_library(ArrowLibrary& library) { chosen() = &library; }

ArrowLibrary& arrow_library(const std::string& origin) {
  static std::mutex loading;
  const std::lock_guard lock(loading);
  if (chosen() != nullptr) return *chosen();
  std::string cause;
  void* entry = load_plugin("libshoal_arrow.so", "shoal_arrow_library", cause);
  if (entry == nullptr) {
    throw Error(
        fmt::format("{}: Parquet and URLs need Shoal's plug-in for Arrow, but {}. Run make build with a "
                    "connection to PyPI, or use the shoal command of the Python package.",
                    origin, printable(cause)));
  }
  return *(chosen() = reinterpret_cast<ArrowLibrary* (*)()>(entry)());
}

}  // namespace shoal
