#include "data/cells.h"

#include <fast_float/fast_float.h>

#include <algorithm>

namespace shoal {

MissingValues::MissingValues(std::vector<std::string> spellings) : spellings_(std::move(spellings)) {
  for (std::string& spelling : spellings_) spelling = std::string(trim(spelling));
  // A whole number is the same however a column of floats spells it.
  for (const std::string& spelling : std::vector(spellings_)) {
    const std::string whole(canonical_id(spelling));
    if (parse_number(whole) && whole.find_first_not_of("-0123456789") == std::string::npos)
      spellings_.insert(spellings_.end(), {whole, whole + ".0", whole + ",0"});
  }
  for (const std::string& spelling : spellings_) {
    if (spelling.empty()) continue;
    for (std::size_t byte = 0; byte < lengths_.size(); ++byte) {
      if (lower(static_cast<char>(byte)) == lower(spelling[0])) lengths_[byte] |= 1ULL << (spelling.size() % 64);
    }
  }
}

std::string_view MissingValues::id_of(std::string_view cell) const {
  return contains(trim(cell)) ? "" : canonical_id(trim(cell));
}

bool MissingValues::matches(std::string_view trimmed) const {
  return std::any_of(spellings_.begin(), spellings_.end(),
                     [&](const std::string& spelling) { return equal_ignoring_case(spelling, trimmed); });
}

std::optional<double> parse_number(std::string_view trimmed) {
  // Most cells of a click log are short counts.
  if (const std::size_t size = trimmed.size(); size >= 1 && size <= 3) {
    // A cell's length cannot be predicted, so no branch depends on it.
    constexpr std::array<std::array<unsigned, 2>, 4> kWorth = {{{}, {0, 0}, {10, 0}, {100, 10}}};
    const auto digit = [&](std::size_t at) { return static_cast<unsigned>(trimmed[at] - '0'); };
    if (std::max({digit(0), digit(size / 2), digit(size - 1)}) <= 9)
      return digit(0) * kWorth[size][0] + digit(size / 2) * kWorth[size][1] + digit(size - 1);
  }
  constexpr std::size_t kShort = 9;
  if (!trimmed.empty() && trimmed.size() <= kShort) {
    int count = 0;
    std::size_t at = 0;
    for (; at < trimmed.size() && is_digit(trimmed[at]); ++at) count = count * 10 + (trimmed[at] - '0');
    if (at == trimmed.size()) return count;
  }
  if (trimmed.size() > 1 && trimmed[0] == '+' && trimmed[1] != '-') trimmed.remove_prefix(1);
  double value = 0;
  const char* end = trimmed.data() + trimmed.size();
  const auto [stop, error] = fast_float::from_chars(trimmed.data(), end, value);
  if (error == std::errc::invalid_argument || stop != end) return std::nullopt;
  return value;
}

std::optional<int> parse_label(std::string_view trimmed) {
  if (const std::optional<double> number = parse_number(trimmed)) {
    if (*number == 0 || *number == 1 || *number == -1) return static_cast<int>(*number);
    return std::nullopt;
  }
  if (equal_ignoring_case(trimmed, "true") || equal_ignoring_case(trimmed, "yes")) return 1;
  if (equal_ignoring_case(trimmed, "false") || equal_ignoring_case(trimmed, "no")) return 0;
  return std::nullopt;
}

std::string_view without_trailing_zeros(std::string_view trimmed) {
  // Only a fraction or a time of day has zeros to lose. Most ids are neither, which a loop without branches finds.
  bool has_mark = false;
  for (const char c : trimmed) has_mark |= (c == '.') | (c == ':');
  if (!has_mark) return trimmed;
  // This tests whether the text starts as `shape` does, where "9" is any digit.
  const auto starts_like = [&](std::string_view shape) {
    return trimmed.size() >= shape.size() &&
           std::equal(shape.begin(), shape.end(), trimmed.begin(), [](char wanted, char c) {
             return wanted == '9' ? is_digit(c) : wanted == c || (wanted == ' ' && c == 'T');
           });
  };
  constexpr std::string_view kMoment = "9999-99-99 99:99:99";
  constexpr std::string_view kTime = "99:99:99";
  const std::size_t sign = trimmed[0] == '-' ? 1 : 0;
  const bool is_moment = starts_like(kMoment);
  const bool has_time = is_moment || starts_like(kTime);
  const std::size_t whole =
      has_time ? (is_moment ? kMoment : kTime).size()
               : static_cast<std::size_t>(std::find_if_not(trimmed.begin() + sign, trimmed.end(), is_digit) -
                                          trimmed.begin());
  if (whole > sign && whole < trimmed.size() && trimmed[whole] == '.') {
    const std::size_t last = trimmed.find_last_not_of('0');
    if (last == whole || has_time) trimmed = trimmed.substr(0, last == whole ? whole : last + 1);
  }
  const bool is_midnight = is_moment && trimmed.size() == kMoment.size() && trimmed.ends_with("00:00:00");
  return is_midnight ? trimmed.substr(0, kMoment.size() - kTime.size() - 1) : trimmed;
}

}  // namespace shoal
