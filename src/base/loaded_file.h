#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>

#include "base/buffer.h"
#include "base/file.h"

namespace shoal {

/// Says how a `LoadedFile` gets at a file's bytes.
enum class LoadMode : std::uint8_t {
  kCopy,  ///< The file is read into memory, so nothing that happens to it afterwards matters.
  kMap,   ///< The file is mapped, so it may be larger than memory, and processes share its pages.
  /// The file is mapped, and none of it is checked on opening. Whoever reads it checks the parts that they use.
  kMapUnchecked,
};

/// Holds the bytes of a whole file for as long as a model uses them, and detects when another program writes over the
/// file, as `cp` does.
///
/// The bytes of a mapped file then change, or read as zeros where the file has become shorter. So use them first, and
/// call `throw_if_changed` before the result goes anywhere. Any thread may do both.
class LoadedFile {
 public:
  /// With the `checksum` of its contents, a file that is only touched does not count as changed.
  explicit LoadedFile(const fs::path& path, LoadMode loading = LoadMode::kCopy,
                      std::optional<std::uint64_t> checksum = std::nullopt);
  LoadedFile(const LoadedFile&) = delete;
  LoadedFile& operator=(const LoadedFile&) = delete;
  ~LoadedFile();

  const fs::path& path() const { return path_; }
  std::string_view bytes() const;
  /// The check takes one system call if the file is mapped, and none otherwise.
  void throw_if_changed() const;
  /// Takes what has been read of a mapped file out of this process's resident set.
  void drop_resident_pages() const;

 private:
  class Mapping;

  fs::path path_;
  Buffer<char> copy_;
  std::unique_ptr<Mapping> mapping_;
};

}  // namespace shoal
