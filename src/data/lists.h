#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "data/names.h"
#include "data/schema.h"

// These functions read and write cells that hold several values.

namespace shoal {

inline bool is_bracketed(std::string_view trimmed) { return trimmed.starts_with('[') && trimmed.ends_with(']'); }

/// This delimiter marks a column whose lists are written as "(1, 2)", "{1,2}" or "array([1, 2])".
constexpr char kWrappedList = '(';

/// Returns what is between the brackets of a list such as "(1, 2)", or nothing if the cell is no such list.
std::optional<std::string_view> unwrapped(std::string_view trimmed);

/// Splits a cell into the items of a list: at a delimiter or, if the cell is in brackets, as JSON, Python and NumPy
/// write lists. Nested lists are flattened.
class ListScanner {
 public:
  /// `revision` is that of the schema.
  explicit ListScanner(int revision) : revision_(revision) {}
  ListScanner() = default;

  /// Returns the items, which are trimmed and last until the next call. It holds no more than one item beyond what
  /// any list or vector may have: it stops there or, if it `keeps_last` ones, drops earlier items.
  const std::vector<std::string_view>& split(std::string_view trimmed, char delimiter, bool keeps_last = false);

 private:
  /// Returns whether another item may be added.
  bool make_room();
  void split_at(std::string_view text, char delimiter);
  void split_bracketed(std::string_view text, char delimiter);
  void add_bare(std::string_view text, char delimiter);

  int revision_ = kRevision;
  bool keeps_last_ = false;
  std::size_t dropped_ = 0;  ///< So many items came before `items_`.
  std::vector<std::string_view> items_;
  std::string unescaped_;
  std::string bracketed_;  ///< This holds a wrapped list, rewritten with square brackets.
};

/// Adds an item to a list that starts as "[", and that "]" will end.
void add_to_list(std::string& list, std::string_view item, bool is_text);

}  // namespace shoal
