#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "data/encoder.h"
#include "shoal/context.h"
#include "shoal/message.h"

namespace shoal {

/// Adds up the bad rows, bad cells and lost values of all blocks of one read, checks that the labels are consistent
/// across blocks, and warns of the totals at the end.
class ReadDiagnostics {
 public:
  explicit ReadDiagnostics(const Schema& schema) : schema_(schema) {}

  /// Adds one block's diagnostics. Call it in source order. `place` names a row of the block.
  void collect(const BlockDiagnostics& diagnostics, const std::function<std::string(std::size_t)>& place);
  /// Warns of every row and value that was not read as it stood.
  void finish(std::string_view origin, const Context& context) const;
  std::uint64_t bad_rows() const { return total_.bad_rows; }

 private:
  const Schema& schema_;
  BlockDiagnostics total_;
  std::vector<Message> faults_;
};

/// Collects notes and warnings about single files of a read. Each message is logged once, with the first file that it
/// is true of and the number of the others.
class FileNotices {
 public:
  void add(Severity severity, const std::string& origin, const Message& text);
  void note_absent(const std::string& origin, const std::vector<std::string>& columns);
  void finish(const Context& context) const;

 private:
  /// The severity of one message, the first file that it is about, and the number of such files.
  struct Notice {
    Severity severity;
    std::string origin;
    Message text;
    std::size_t files = 0;
  };

  std::map<std::string, Notice> notices_;
};

}  // namespace shoal
