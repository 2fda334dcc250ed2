#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "base/atomic_files.h"
#include "base/file.h"

namespace shoal {

/// Writes a text file that appears only when it is whole, as gzip if its name ends in ".gz". "-" is standard output.
class OutputFile {
 public:
  explicit OutputFile(const std::string& path);

  /// Turns a piece of text into the bytes to `write`. Any number of threads may do so at once.
  void encode(std::string& piece) const;
  void write(std::string_view encoded) { file_.write(encoded); }
  void commit();

 private:
  bool gzip_;
  std::optional<StagedPath> staged_;  ///< This is unset for standard output and devices, which are written in place.
  File file_;
};

}  // namespace shoal
