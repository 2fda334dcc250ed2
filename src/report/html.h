#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace shoal::html {

/// Returns text as markup. All functions here take text, unless a parameter is named `markup`.
std::string escaped(std::string_view text);

/// Returns a whole page, which needs no other file and may run no script.
std::string page(std::string_view title, std::string_view summary, std::string_view markup);
/// Returns a section, or an empty string if `markup` is empty.
std::string section(std::string_view title, std::string_view markup);
std::string card(std::string_view title, std::string_view markup, std::string_view remark = {});
/// Lays cards out side by side.
std::string grid(std::string_view markup);
/// Does the same, and widens the cards until they fill their line.
std::string wide_grid(std::string_view markup);
std::string folded(std::string_view title, std::string_view markup);
std::string note(std::string_view text);
std::string code(std::string_view text);

/// A headline figure of a report, with its label.
struct Tile {
  std::string label;
  std::string value;
};
std::string tiles(const std::vector<Tile>& all);

/// Returns a table whose first row is the heading. `marked` is another row, to highlight.
std::string table(const std::vector<std::vector<std::string>>& rows, std::size_t marked = 0);

}  // namespace shoal::html
