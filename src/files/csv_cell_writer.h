#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "shoal/context.h"

namespace shoal {

/// Writes users' text as quoted CSV cells. Unless the writer is `verbatim`, a cell that a spreadsheet would run as a
/// formula gets an apostrophe in front.
class CsvCellWriter {
 public:
  explicit CsvCellWriter(bool verbatim) : verbatim_(verbatim) {}

  void append(std::string& line, std::string_view cell);
  /// Warns if a cell was changed.
  void report(const Context& context) const;

 private:
  bool verbatim_;
  std::uint64_t changed_ = 0;
};

}  // namespace shoal
