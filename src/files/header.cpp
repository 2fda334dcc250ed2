#include "files/header.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "base/messages.h"
#include "data/localized_numbers.h"
#include "data/names.h"

namespace shoal {
namespace {

bool is_value(std::string_view cell) { return parse_number(cell) || parse_label(cell) || to_plain_number(cell, ','); }

bool has_expected_names(const CellTable& table, const std::vector<std::string>& expected) {
  std::set<std::string> wanted;
  for (const std::string& name : expected) {
    if (!parse_number(name)) wanted.insert(lower(feature_of(name)));
  }
  std::size_t found = 0;
  for (const auto& cells : table) found += wanted.count(lower(feature_of(cells[0])));
  return found > 0 && 2 * found >= std::min(table.size(), wanted.size());
}

/// Returns whether the first line is 0, 1, 2 and so on, which pandas writes for columns without names.
bool counts_columns(const CellTable& table) {
  for (std::size_t i = 0; i < table.size(); ++i) {
    if (table[i][0] != std::to_string(i)) return false;
  }
  return table.size() > 3;
}

}  // namespace

/// A word above numbers speaks for a header. A number, or a word that comes again below, speaks against.
std::optional<bool> shows_header(const CellTable& table, const std::vector<std::string>& expected_names) {
  if (has_expected_names(table, expected_names) || counts_columns(table)) return true;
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
  return votes == 0 ? std::nullopt : std::optional(votes > 0);
}

bool starts_with_names(const CellTable& table, const std::vector<std::string>& names, std::string_view place) {
  const NameIndex given(names);
  std::set<std::size_t> found;
  for (const auto& cells : table) {
    if (const std::optional<std::size_t> name = given.find(cells[0])) found.insert(*name);
  }
  const bool has_numbers = std::ranges::all_of(names, [](const std::string& name) { return is_value(name); });
  if (found.size() == std::min(table.size(), names.size()) && !has_numbers) return true;
  if (!shows_header(table, {}).value_or(has_expected_names(table, names))) return false;
  throw InputError(format_message(
      "{}: the line looks like a header or a title, but {--names} is for a file without one. Pass {--header} "
      "to replace a header, {--skip-lines} to leave out a title, or {--no-header} if the line is a row.",
      place));
}

std::vector<std::string> fitted_names(const CellTable& table, const FormatHints& hints, std::string_view place) {
  std::vector<std::string> names = hints.options.names;
  const bool ends_with_separator = std::ranges::all_of(table.back(), std::mem_fn(&std::string::empty));
  if (names.size() + 1 == table.size() && ends_with_separator) names.push_back(fmt::format("col{}", table.size()));
  if (names.size() > table.size() && hints.plan != nullptr && !hints.plan->with_label) {
    for (const std::string& label : hints.plan->schema.names(Role::kLabel)) std::erase(names, label);
  }
  if (names.size() == table.size()) return names;
  throw InputError(
      format_message("{}: the line has {}, but {--names} gives {}. If the cells are split wrongly, see "
                     "{--separator}.",
                     place, counted(table.size(), "cell"), counted(hints.options.names.size(), "name")));
}

/// Criteo's layout is a label, which may be absent, then 13 counts, then 26 hashed categories.
std::vector<std::string> names_by_position(const CellTable& table) {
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

std::vector<std::string> take_header(CellTable& table, std::string_view place) {
  std::vector<std::string> names;
  std::set<std::string> seen;
  for (auto& cells : table) {
    const bool unnamed = cells[0].empty() && !names.empty();
    names.push_back(unnamed ? fmt::format("col{}", names.size() + 1) : cells[0]);
    cells.erase(cells.begin());
    if (!seen.insert(names.back()).second) {
      throw InputError(format_message("{}: two columns are named {}. If this line is not a header, pass {--no-header}.",
                                      place, in_quotes(names.back())));
    }
  }
  return names;
}

}  // namespace shoal
