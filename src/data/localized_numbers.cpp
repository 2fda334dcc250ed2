#include "data/localized_numbers.h"

#include <algorithm>
#include <array>

#include "data/cells.h"
#include "data/names.h"

namespace shoal {
namespace {

using namespace std::string_view_literals;

std::size_t count_digits(std::string_view text) {
  return static_cast<std::size_t>(std::find_if_not(text.begin(), text.end(), is_digit) - text.begin());
}

/// Returns the length of the thousands mark that starts `text`, or 0.
std::size_t mark_length(std::string_view text, char decimal) {
  for (const std::string_view mark : {decimal == ',' ? "."sv : ","sv, " "sv, "'"sv, "\u00a0"sv, "\u202f"sv}) {
    if (text.starts_with(mark)) return mark.size();
  }
  return 0;
}

bool holds_numbers(const std::vector<std::string>& cells) {
  static const MissingValues missing(ColumnOptions().na);
  std::size_t present = 0;
  std::size_t numbers = 0;
  for (const std::string& cell : cells) {
    if (missing.contains(cell)) continue;
    ++present;
    numbers += parse_number(cell) || to_plain_number(cell, '.') || to_plain_number(cell, ',') ? 1 : 0;
  }
  return numbers * 10 >= present * 9;
}

bool has_marks(const std::vector<std::string>& cells) {
  return std::any_of(cells.begin(), cells.end(),
                     [](const std::string& cell) { return cell.find_first_of(".,' \xa0\xaf") != std::string::npos; });
}

}  // namespace

std::optional<std::string> to_plain_number(std::string_view trimmed, char decimal) {
  const std::size_t sign = trimmed.starts_with('-') || trimmed.starts_with('+') ? 1 : 0;
  const std::size_t first = count_digits(trimmed.substr(sign));
  std::string plain(trimmed.substr(0, sign + first));
  std::string_view rest = trimmed.substr(sign + first);
  const bool may_be_grouped = first >= 1 && first <= 3 && trimmed[sign] != '0';
  while (const std::size_t mark = may_be_grouped ? mark_length(rest, decimal) : 0) {
    if (count_digits(rest.substr(mark)) != 3) return std::nullopt;
    plain += rest.substr(mark, 3);
    rest.remove_prefix(mark + 3);
  }
  if (rest.starts_with(decimal)) {
    plain += '.';
    rest.remove_prefix(1);
  }
  if (rest.find_first_not_of("0123456789eE+-") != std::string_view::npos) return std::nullopt;
  plain += rest;
  return parse_number(plain) ? std::optional(plain) : std::nullopt;
}

std::optional<double> parse_localized(std::string_view trimmed, char decimal) {
  if (decimal == ',') return parse_number(to_plain_number(trimmed, ',').value_or(std::string(trimmed)));
  if (const std::optional<double> plain = parse_number(trimmed)) return plain;
  const std::optional<std::string> with_point = to_plain_number(trimmed, '.');
  const std::optional<std::string> with_comma = decimal == 0 ? to_plain_number(trimmed, ',') : std::nullopt;
  return with_point && (!with_comma || with_comma == with_point) ? parse_number(*with_point) : std::nullopt;
}

char find_decimal_mark(const Sample& sample, const Schema* schema) {
  const bool knows_lists = schema != nullptr && schema->revision > kFirstRevision;
  const NameIndex lists(knows_lists ? schema->names(Role::kMulti) : std::vector<std::string>());
  bool shows_point = false;
  bool shows_comma = false;
  for (std::size_t column = 0; column < sample.cells.size(); ++column) {
    const std::vector<std::string>& cells = sample.cells[column];
    if (!has_marks(cells) || lists.find(sample.names[column]) || !holds_numbers(cells)) continue;
    for (const std::string& cell : cells) {
      const bool with_point = to_plain_number(cell, '.').has_value();
      const bool with_comma = to_plain_number(cell, ',').has_value();
      shows_point |= with_point && !with_comma;
      shows_comma |= with_comma && !with_point && cell.find(',') != std::string::npos;
    }
  }
  return shows_point == shows_comma ? '\0' : shows_point ? '.' : ',';
}

std::optional<std::size_t> find_ambiguous_points(const Sample& sample) {
  const auto is_unclear = [](const std::string& cell) {
    return cell.find('.') != std::string::npos && parse_number(cell) && to_plain_number(cell, ',');
  };
  for (std::size_t column = 0; column < sample.cells.size(); ++column) {
    const std::vector<std::string>& cells = sample.cells[column];
    if (std::ranges::any_of(cells, is_unclear) && holds_numbers(cells)) return column;
  }
  return std::nullopt;
}

void normalize_numbers(Sample& sample, char decimal) {
  for (std::size_t column = 0; column < sample.cells.size(); ++column) {
    std::vector<std::string>& cells = sample.cells[column];
    if (!has_marks(cells) || !holds_numbers(cells)) continue;
    for (std::string& cell : cells) {
      if (!parse_localized(cell, decimal)) continue;
      std::string plain = to_plain_number(cell, decimal == ',' ? ',' : '.').value_or(cell);
      if (plain == cell) continue;
      sample.originals.try_emplace(column, cells);
      cell = std::move(plain);
    }
  }
}

}  // namespace shoal
