#pragma once

#include <string>
#include <string_view>
#include <vector>

// Cells that hold several values.

namespace shoal {

inline bool is_bracketed(std::string_view trimmed) { return trimmed.starts_with('[') && trimmed.ends_with(']'); }

/// Splits a cell at a delimiter or, if it is in brackets, as JSON, Python and NumPy write lists. Nested ones are flat.
class ListScanner {
 public:
  /// The items are trimmed, and last until the next call.
  const std::vector<std::string_view>& split(std::string_view trimmed, char delimiter);

 private:
  void split_bracketed(std::string_view text);
  void add_bare(std::string_view text);

  std::vector<std::string_view> items_;
  std::string unescaped_;
};

/// Adds an item to a list that starts as "[", and that "]" will end.
void add_to_list(std::string& list, std::string_view item, bool is_text);

}  // namespace shoal
