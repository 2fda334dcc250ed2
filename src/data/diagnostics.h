#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "data/encoder.h"
#include "shoal/context.h"

namespace shoal {

/// The checks and counts that span all blocks of a source.
class ReadDiagnostics {
 public:
  explicit ReadDiagnostics(const Schema& schema) : schema_(schema) {}

  /// Call it in source order. `place` names a row of the block.
  void collect(const BlockDiagnostics& diagnostics, const std::function<std::string(std::size_t)>& place);
  /// Tells of all that was not read as it stood.
  void finish(std::string_view origin, const Context& context) const;
  std::uint64_t bad_rows() const { return total_.bad_rows; }

 private:
  const Schema& schema_;
  BlockDiagnostics total_;
  std::vector<std::string> faults_;
};

/// What there is to say about single files. Each thing is said once, for the first that it is true of.
class FileNotices {
 public:
  void add(Severity severity, const std::string& origin, const std::string& text);
  void note_absent(const std::string& origin, const std::vector<std::string>& columns);
  void finish(const Context& context) const;

 private:
  struct Notice {
    Severity severity;
    std::string origin;
    std::size_t files = 0;
  };

  std::map<std::string, Notice> notices_;
};

}  // namespace shoal
