#pragma once

#include <span>
#include <string_view>

// These functions tell from the first cells of a column whether they are lists of ids, and how they are written. None
// of the cells is missing. A `revision` is that of the schema.

namespace shoal {

/// Returns whether the cells are lists by their form alone: in brackets, separated by "|", or of three whole numbers or
/// more.
bool are_plain_lists(std::span<const std::string_view> cells);

/// Returns whether the cells are lists in a less certain form, such as "a1;b2" or "101,152". A name like "item_ids"
/// lends support. The cells must still have the marks that could be those of thousands.
bool are_likely_lists(std::span<const std::string_view> cells, bool is_named_like_list);

/// Returns the character that separates the ids of cells that are lists, as `ListScanner` takes it.
char find_delimiter(std::span<const std::string_view> cells, int revision);

/// Returns the number of ids that each row gets room for. It allows for longer lists than these, but not for outliers.
std::size_t choose_slots(std::span<const std::string_view> cells, char delimiter, int revision);

}  // namespace shoal
