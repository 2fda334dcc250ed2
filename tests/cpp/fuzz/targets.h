#pragma once

#include <fstream>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "base/atomic_files.h"
#include "base/file.h"

// The parsers, as the fuzzer and the property tests run them. An input's first byte chooses a variant.

namespace shoal::fuzz {

struct Target {
  std::string_view name;
  std::vector<std::string> (*seeds)();
  /// True if the input was accepted, and false if it was refused as it should be. It throws on any other outcome.
  bool (*run)(unsigned variant, std::string_view input);

  bool operator()(std::string_view input) const {
    return !input.empty() && run(static_cast<unsigned char>(input[0]), input.substr(1));
  }
};

Target text_target();
Target model_target();
Target wire_target();
Target request_target();

inline std::vector<Target> all_targets() { return {text_target(), model_target(), wire_target(), request_target()}; }

inline std::string seed(char variant, std::string_view input) { return std::string(1, variant).append(input); }

/// A path in a folder that lasts as long as the process.
inline fs::path scratch(const std::string& name) {
  static const std::unique_ptr<StagedPath> folder = make_scratch_folder({});
  return folder->path() / name;
}

inline std::string put(const fs::path& path, std::string_view bytes) {
  fs::remove(path);
  std::ofstream(path, std::ios::binary) << bytes;
  return path;
}

inline void expect(bool holds, const char* what) {
  if (!holds) throw std::logic_error(what);
}

}  // namespace shoal::fuzz
