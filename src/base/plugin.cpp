#include "base/plugin.h"

#include <dlfcn.h>

#include "base/system.h"

namespace shoal {

void* load_plugin(const std::string& file, const char* symbol, std::string& cause) {
  const fs::path own_folder = os::own_binary().parent_path();
  cause = file + " is not installed";
  for (const fs::path& folder :
       {own_folder, own_folder / "_plugins", own_folder / "../lib/shoal", own_folder / "../../lib/shoal"}) {
    if (std::error_code ignored; !fs::exists(folder / file, ignored)) continue;
    void* library = dlopen((folder / file).c_str(), RTLD_NOW | RTLD_LOCAL);
    if (void* found = library != nullptr ? dlsym(library, symbol) : nullptr) return found;
    cause = dlerror();  // NOLINT(concurrency-mt-unsafe): glibc keeps it for each thread
  }
  return nullptr;
}

}  // namespace shoal
