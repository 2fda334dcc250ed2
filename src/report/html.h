#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace shoal::html {

/// Text as markup. All functions here take text, unless a parameter is named `markup`.
std::string escaped(std::string_view text);

/// A whole page, which needs nothing else and may run no script.
std::string page(std::string_view title, std::string_view summary, std::string_view markup);
/// Nothing, if `markup` is empty.
std::string section(std::string_view title, std::string_view markup);
std::string card(std::string_view title, std::string_view markup, std::string_view note = {});
/// Cards side by side.
std::string grid(std::string_view markup);
std::string folded(std::string_view title, std::string_view markup);
std::string code(std::string_view text);

struct Tile {
  std::string label;
  std::string value;
};
std::string tiles(const std::vector<Tile>& all);

/// The first row is the heading. `marked` is one of the others.
std::string table(const std::vector<std::vector<std::string>>& rows, std::size_t marked = 0);

}  // namespace shoal::html
