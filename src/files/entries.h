#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "files/text_format.h"

namespace shoal {

/// One parsed line of libsvm or libffm: a label, and then entries such as "12:0.5" or "3:12:0.5".
struct EntryLine {
  /// One "index:value" entry of a line.
  struct Entry {
    std::string_view index;  ///< This is all before the last colon, which in libffm includes the field.
    std::string_view value;
  };

  /// Splits a line, and leaves out its comment. It throws `CellError` at a word that is no entry.
  void read(std::string_view line);
  /// Throws `CellError` if the label is a list, as multi-label data has it.
  void check_single_label() const;

  std::string_view label;      ///< The label is empty if the line starts with an entry.
  std::string_view query;      ///< This is the value of "qid", if the line has one.
  std::vector<Entry> entries;  ///< At most `kMostColumns` entries are kept.
};

/// Returns whether the column "qid" is wanted. It is no feature, so it is there only for a plan that groups or keeps by
/// it.
bool wants_query(const FormatHints& hints);

/// Returns whether a word is several numbers with commas between them.
bool is_label_list(std::string_view word);

/// Adds an id to a list that `add_to_list` builds. A value other than 1 becomes part of the id, rounded down to a power
/// of two, and an id whose value is 0 is left out.
void add_to_bag(std::string& bag, std::string_view id, double value);

}  // namespace shoal
