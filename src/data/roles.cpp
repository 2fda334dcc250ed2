#include "data/roles.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <map>

#include "data/cells.h"
#include "shoal/error.h"

namespace shoal {
namespace {

using Cells = std::vector<std::string>;

/// In order of preference.
constexpr std::array kLabelNames = {"label",  "click", "clicked", "is_click", "is_clicked", "clk",  "target",
                                    "labels", "y",     "class",   "outcome",  "converted",  "liked"};
constexpr std::array kIdWords = {"id",  "ids",     "uid",      "uuid",     "guid", "key", "code",   "hash",
                                 "zip", "zipcode", "postcode", "category", "type", "sku", "userid", "itemid"};

/// The last word of a name in snake_case, camelCase or the like, in lower case.
std::string last_word(std::string_view name) {
  const auto is_upper = [](char c) { return lower(c) != c; };
  const auto is_lower = [](char c) { return c >= 'a' && c <= 'z'; };
  std::size_t start = name.size();
  while (start > 0 && is_lower(name[start - 1])) --start;
  const bool all_capitals = start == name.size();
  while (start > 0 && is_upper(name[start - 1])) {
    --start;
    if (!all_capitals) break;
  }
  return lower(name.substr(start));
}

/// Such as "C14": click logs name their categorical columns C and their counts I.
bool is_numbered(std::string_view name, char letter) {
  return name.size() > 1 && name[0] == letter && std::all_of(name.begin() + 1, name.end(), is_digit);
}

/// Whether a number is written as only an id would be: with leading zeros, or more digits than a double holds.
bool is_spelled_like_id(std::string_view cell) {
  constexpr std::size_t kExactDigits = 15;
  if (cell[0] == '-') cell.remove_prefix(1);
  if (!std::all_of(cell.begin(), cell.end(), is_digit)) return false;
  return cell.size() > kExactDigits || (cell.size() > 1 && cell[0] == '0');
}

/// Whether a cell is meant as a number, even if it has marks that Shoal does not read, as "1,5" and "12 %" do.
bool is_meant_as_number(std::string_view cell) {
  std::string digits(cell);
  std::erase_if(digits, [](char c) { return c == ',' || c == '%' || c == '$' || c == ' '; });
  return parse_number(digits).has_value() || parse_number(cell).has_value();
}

Role guess_role(std::string_view name, const Cells& cells, const MissingValues& missing) {
  std::size_t present = 0;
  std::size_t numbers = 0;
  bool fractions = false;
  bool id_spelling = false;
  for (const std::string& cell : cells) {
    if (missing.contains(cell)) continue;
    ++present;
    const std::optional<double> number = parse_number(cell);
    if (number || is_meant_as_number(cell)) ++numbers;
    fractions |= number && std::isfinite(*number) && *number != std::floor(*number);
    id_spelling |= number && is_spelled_like_id(cell);
  }
  if (present == 0) return is_numbered(name, 'I') ? Role::kDense : Role::kSparse;
  // A few words among numbers are more likely faults than categories. As dense, the column will name them.
  if (fractions && numbers * 2 > present) return Role::kDense;
  if (numbers * 10 < present * 9) return Role::kSparse;
  const bool id_name = std::find(kIdWords.begin(), kIdWords.end(), last_word(name)) != kIdWords.end();
  return id_name || id_spelling || is_numbered(name, 'C') ? Role::kSparse : Role::kDense;
}

bool is_mostly_binary(const Cells& cells) {
  const auto binary =
      std::count_if(cells.begin(), cells.end(), [](const std::string& cell) { return parse_label(cell).has_value(); });
  return static_cast<std::size_t>(binary) * 10 >= cells.size() * 9;
}

std::size_t resolve(const Sample& sample, std::string_view flag, const std::string& name) {
  if (const auto found = find_name(sample.names, name)) return *found;
  const std::optional<double> position = parse_number(name);
  if (position && std::all_of(name.begin(), name.end(), is_digit) && *position >= 1 &&
      *position <= static_cast<double>(sample.names.size())) {
    return static_cast<std::size_t>(*position) - 1;
  }
  throw InputError(fmt::format("{}: {} has no column {}.{} Its columns are {}.", flag, sample.origin, in_quotes(name),
                               suggestion(name, sample.names), listed(sample.names)));
}

std::map<std::size_t, Role> roles_from_options(const Sample& sample, const ColumnOptions& options) {
  std::map<std::size_t, Role> roles;
  const auto assign = [&](std::string_view flag, const std::vector<std::string>& names, Role role) {
    for (const std::string& name : names) {
      const auto [entry, added] = roles.emplace(resolve(sample, flag, name), role);
      if (added || entry->second == role) continue;
      throw InputError(fmt::format("{}: column {} cannot be both {} and {}.", flag, in_quotes(name),
                                   role_name(entry->second), role_name(role)));
    }
  };
  if (!options.label.empty()) assign("--label", {options.label}, Role::kLabel);
  assign("--dense", options.dense, Role::kDense);
  assign("--sparse", options.sparse, Role::kSparse);
  assign("--ignore", options.ignore, Role::kIgnored);
  return roles;
}

std::optional<std::size_t> guess_label(const Sample& sample, const std::map<std::size_t, Role>& taken) {
  for (const auto& [column, role] : sample.known_roles) {
    if (role == Role::kLabel && !taken.contains(column)) return column;
  }
  for (const char* name : kLabelNames) {
    const std::optional<std::size_t> column = find_name(sample.names, name);
    if (column && !taken.contains(*column)) return column;
  }
  if (sample.named) return std::nullopt;
  for (const std::size_t column : {std::size_t{0}, sample.names.size() - 1}) {
    const bool has_meaning = is_numbered(sample.names[column], 'I') || is_numbered(sample.names[column], 'C');
    if (!has_meaning && !taken.contains(column) && is_mostly_binary(sample.cells[column])) return column;
  }
  return std::nullopt;
}

}  // namespace

Schema infer_schema(const Source& source, const ColumnOptions& options) {
  const Sample sample = source.sample(options.label.empty() ? Cells{"label"} : Cells{options.label});
  std::map<std::size_t, Role> roles = roles_from_options(sample, options);
  if (options.label.empty()) {
    if (const auto label = guess_label(sample, roles)) roles[*label] = Role::kLabel;
  }
  for (const auto& [column, role] : sample.known_roles)
    roles.emplace(column, role == Role::kLabel ? Role::kIgnored : role);
  const MissingValues missing(options.na);
  Schema schema{.columns = {}, .na = options.na, .named = sample.named};
  for (std::size_t i = 0; i < sample.names.size(); ++i) {
    const std::string& name = sample.names[i];
    // pandas and R write their row numbers as a first column without a name.
    if (i == 0 && sample.named && (name.empty() || name == "Unnamed: 0")) roles.emplace(i, Role::kIgnored);
    schema.columns.push_back({name, roles.contains(i) ? roles[i] : guess_role(name, sample.cells[i], missing)});
  }
  return schema;
}

void check_trainable(const Schema& schema, std::string_view origin) {
  if (schema.count(Role::kLabel) == 0) {
    throw InputError(fmt::format("{}: cannot tell which column is the label. Name it with --label. The columns are {}.",
                                 origin, listed(schema.names())));
  }
  if (schema.count(Role::kDense) + schema.count(Role::kSparse) == 0) {
    throw InputError(fmt::format("{}: there is no column to learn from besides the label.", origin));
  }
}

}  // namespace shoal
