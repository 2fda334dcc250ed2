#include "data/text_layout.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "data/cells.h"
#include "data/encoder.h"
#include "data/record_scanner.h"
#include "shoal/options.h"

namespace shoal {
namespace {

/// For each column, its cells from the first line on.
using Table = std::vector<std::vector<std::string>>;

constexpr std::size_t kMostColumns = 100'000;

bool is_value(std::string_view cell) { return parse_number(cell) || parse_label(cell); }

bool has_expected_names(const Table& table, const std::vector<std::string>& expected) {
  std::set<std::string> wanted;
  for (const std::string& name : expected) {
    if (!parse_number(name)) wanted.insert(lower(name));
  }
  std::size_t found = 0;
  for (const auto& cells : table) found += wanted.count(lower(to_utf8(cells[0])));
  return found > 0 && 2 * found >= std::min(table.size(), wanted.size());
}

/// Whether the first line is 0, 1, 2 and so on, which pandas writes for columns without names.
bool counts_columns(const Table& table) {
  for (std::size_t i = 0; i < table.size(); ++i) {
    if (table[i][0] != std::to_string(i)) return false;
  }
  return table.size() > 3;
}

/// A word above numbers speaks for a header. A number, or a word that comes again below, speaks against.
bool has_header(const Table& table, const HeaderHints& hints) {
  if (hints.header) return *hints.header;
  if (has_expected_names(table, hints.expected_names) || counts_columns(table)) return true;
  const MissingValues missing(ColumnOptions().na);
  int votes = 0;
  for (const auto& cells : table) {
    if (missing.contains(cells[0])) continue;
    std::size_t present = 0;
    std::size_t values = 0;
    for (std::size_t row = 1; row < cells.size(); ++row) {
      if (missing.contains(cells[row])) continue;
      ++present;
      values += is_value(cells[row]) ? 1 : 0;
    }
    if (is_value(cells[0]) || std::count(cells.begin(), cells.end(), cells[0]) > 1) {
      --votes;
    } else if (values > 0 && values * 10 >= present * 9) {
      ++votes;
    }
  }
  return votes == 0 ? hints.in_doubt : votes > 0;
}

/// Criteo's layout is a label, which may be absent, then 13 counts, then 26 hashed categories.
std::vector<std::string> names_by_position(const Table& table) {
  constexpr std::size_t kCounts = 13;
  constexpr std::size_t kCategories = 26;
  std::vector<std::string> names;
  if (table.size() == kCounts + kCategories || table.size() == kCounts + kCategories + 1) {
    std::size_t hashes = 0;
    std::size_t present = 0;
    for (std::size_t i = table.size() - kCategories; i < table.size(); ++i) {
      for (const std::string& cell : table[i]) {
        present += cell.empty() ? 0 : 1;
        hashes += cell.size() == 8 && cell.find_first_not_of("0123456789abcdefABCDEF") == std::string::npos ? 1 : 0;
      }
    }
    if (2 * hashes > present) {
      if (table.size() > kCounts + kCategories) names.emplace_back("label");
      for (std::size_t i = 1; i <= kCounts; ++i) names.push_back(fmt::format("I{}", i));
      for (std::size_t i = 1; i <= kCategories; ++i) names.push_back(fmt::format("C{}", i));
    }
  }
  while (names.size() < table.size()) names.push_back(fmt::format("col{}", names.size() + 1));
  return names;
}

/// Takes the first line out of `table`.
std::vector<std::string> take_header(Table& table, std::string_view place) {
  std::vector<std::string> names;
  std::set<std::string> seen;
  for (auto& cells : table) {
    const bool unnamed = cells[0].empty() && !names.empty();
    names.push_back(unnamed ? fmt::format("col{}", names.size() + 1) : to_utf8(cells[0]));
    cells.erase(cells.begin());
    if (!seen.insert(names.back()).second) {
      throw InputError(fmt::format("{}: two columns are named {}. If this line is not a header, pass --no-header.",
                                   place, in_quotes(names.back())));
    }
  }
  return names;
}

}  // namespace

void TextLayout::check_width(std::size_t cells) const {
  if (cells == width()) return;
  throw CellError(fmt::format("the row has {}, but line {} has {}. Cells are separated by {}.", counted(cells, "cell"),
                              first_line, width(), in_quotes({&separator, 1})));
}

TextLayout find_layout(const TextFile& file, const TextChunk& chunk, const HeaderHints& hints, std::size_t most_rows) {
  TextLayout layout;
  layout.separator = file.separator();
  Sample& sample = layout.sample;
  sample.origin = file.name();

  std::string text(chunk.text.begin(), chunk.text.end());  // The scanner changes quoted cells.
  RecordScanner scanner;
  scanner.reset(text, file.separator(), chunk.first_line);
  try {
    for (std::size_t rows = 0; rows <= most_rows && scanner.next();) {
      if (scanner.is_blank() && layout.width() != 1) continue;
      const auto cells = scanner.cells();
      if (rows++ == 0) {
        if (cells.size() > kMostColumns)
          throw CellError(fmt::format("there are over {}.", counted(kMostColumns, "column")));
        layout.first_line = scanner.line();
        sample.names.resize(cells.size());
        sample.cells.resize(cells.size());
      }
      layout.check_width(cells.size());
      for (std::size_t i = 0; i < cells.size(); ++i) sample.cells[i].emplace_back(trim(cells[i]));
    }
  } catch (const CellError& error) {
    throw InputError(fmt::format("{}:{}: {}", file.name(), scanner.line(), error.what()));
  }
  if (layout.width() == 0) return layout;
  sample.named = has_header(sample.cells, hints);
  sample.names = sample.named ? take_header(sample.cells, fmt::format("{}:{}", file.name(), layout.first_line))
                              : names_by_position(sample.cells);
  return layout;
}

}  // namespace shoal
