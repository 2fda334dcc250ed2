#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace shoal {

/// These are the separators that Shoal detects, in the order in which it prefers them.
inline constexpr std::string_view kSeparators = "\t;,|\x01 ";

/// Returns the separator on whose number of cells most of the first lines agree. `text` is the start of a file, and a
/// first line that is one of `expected_names` has a single cell.
char guess_separator(std::string_view text, const std::vector<std::string>& expected_names);

/// Returns the most common width or, of several that are as common, the first.
std::size_t usual_width(const std::vector<std::size_t>& widths);

}  // namespace shoal
