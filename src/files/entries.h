#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "files/text_format.h"

// The lines of libsvm and libffm: a label, and then entries such as "12:0.5" or "3:12:0.5".

namespace shoal {

struct EntryLine {
  struct Entry {
    std::string_view index;  ///< All before the last colon, which in libffm includes the field.
    std::string_view value;
  };

  /// Splits a line, and leaves out its comment. It throws `CellError` at a word that is no entry.
  void read(std::string_view line);
  /// Throws `CellError` if the label is a list, as multi-label data has it.
  void check_single_label() const;

  std::string_view label;      ///< Empty if the line starts with an entry.
  std::string_view query;      ///< The value of "qid", or empty.
  std::vector<Entry> entries;  ///< No more than `kMostColumns`.
};

/// Whether the column "qid" is wanted. It is no feature, so it is there only for a plan that groups or keeps by it.
bool wants_query(const FormatHints& hints);

/// Whether a word is several numbers with commas between them.
bool is_label_list(std::string_view word);

/// Adds an id to a list that `add_to_list` builds. A value other than 1 becomes part of the id, rounded down to a power
/// of two, and an id whose value is 0 is left out.
void add_to_bag(std::string& bag, std::string_view id, double value);

}  // namespace shoal
