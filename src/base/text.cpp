#include "base/text.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <numeric>
#include <utility>
#include <vector>

#include "base/utf8.h"
#include "shoal/error.h"

namespace shoal {
namespace {

/// Counts the letters that must be added, removed, replaced or swapped with their neighbour, in any letter case.
std::size_t edit_distance(std::string_view a, std::string_view b) {
  const auto match = [&](std::size_t i, std::size_t j) { return lower(a[i - 1]) == lower(b[j - 1]); };
  std::vector<std::size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  std::vector<std::size_t> last = row;
  std::vector<std::size_t> before_last = row;
  for (std::size_t i = 1; i <= a.size(); ++i) {
    before_last = std::exchange(last, row);
    row[0] = i;
    for (std::size_t j = 1; j <= b.size(); ++j) {
      row[j] = std::min({last[j - 1] + (match(i, j) ? 0 : 1), last[j] + 1, row[j - 1] + 1});
      if (i > 1 && j > 1 && match(i, j - 1) && match(i - 1, j)) row[j] = std::min(row[j], before_last[j - 2] + 1);
    }
  }
  return row.back();
}

}  // namespace

std::string printable(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    const auto lead = static_cast<unsigned char>(text[0]);
    std::size_t length = utf8_length(text);
    const bool c1_control = length == 2 && lead == 0xC2 && static_cast<unsigned char>(text[1]) < 0xA0;
    if (length == 0 || lead < 0x20 || lead == 0x7F || c1_control) {
      result += lead == '\t' ? "\\t" : lead == '\n' ? "\\n" : fmt::format("\\x{:02x}", lead);
      length = 1;
    } else {
      result += text.substr(0, length);
    }
    text.remove_prefix(length);
  }
  return result;
}

std::string in_quotes(std::string_view text) {
  constexpr std::size_t kLongest = 60;
  return fmt::format("\"{}{}\"", printable(text.substr(0, kLongest)), text.size() > kLongest ? "..." : "");
}

std::string in_hex(std::uint64_t number) { return fmt::format("{:016x}", number); }

std::optional<std::uint64_t> parse_count(std::string_view text, int base) {
  std::uint64_t count = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), count, base);
  return error == std::errc() && end == text.data() + text.size() ? std::optional(count) : std::nullopt;
}

std::uint64_t from_hex(std::string_view text) {
  if (const std::optional<std::uint64_t> number = parse_count(text, 16)) return *number;
  throw InputError(fmt::format("a stored number is damaged: {} is not hexadecimal.", in_quotes(text)));
}

std::string with_commas(std::uint64_t number) { return fmt::format("{}", fmt::group_digits(number)); }

std::string counted(std::uint64_t number, std::string_view noun) {
  return fmt::format("{} {}{}", with_commas(number), noun, number == 1 ? "" : "s");
}

std::string in_bytes(std::uint64_t bytes) {
  auto amount = static_cast<double>(bytes);
  std::string_view units = "kMGT";
  if (amount < 1e3) return counted(bytes, "byte");
  for (amount /= 1e3; amount >= 1e3 && units.size() > 1; amount /= 1e3) units.remove_prefix(1);
  return fmt::format("{:.{}f} {}B", amount, amount < 10 ? 1 : 0, units[0]);
}

std::string format_duration(double seconds) {
  const auto whole = static_cast<long>(seconds);
  if (seconds < 10) return fmt::format("{:.{}f} s", seconds, seconds < 1 ? 2 : 1);
  if (whole < 60) return fmt::format("{} s", whole);
  if (whole < 3600) return fmt::format("{} min {:02} s", whole / 60, whole % 60);
  return fmt::format("{} h {:02} min", whole / 3600, whole / 60 % 60);
}

std::string aligned(const std::vector<std::vector<std::string>>& rows) {
  std::vector<std::size_t> widths;
  for (const std::vector<std::string>& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (std::size_t i = 0; i < row.size(); ++i) {
      const auto letters = std::ranges::count_if(printable(row[i]), [](char c) { return (c & 0xC0) != 0x80; });
      widths[i] = std::max(widths[i], static_cast<std::size_t>(letters));
    }
  }
  std::string text;
  for (const std::vector<std::string>& row : rows) {
    for (std::size_t i = 0; i < row.size(); ++i) text += fmt::format("{:>{}}  ", printable(row[i]), widths[i]);
    text.erase(text.find_last_not_of(' ') + 1) += '\n';
  }
  return text;
}

std::string shell_quoted(std::string_view word) {
  const auto is_plain = [](char c) {
    return is_digit(c) || (lower(c) >= 'a' && lower(c) <= 'z') ||
           std::string_view("-_=.,:/+@%").find(c) != std::string_view::npos;
  };
  if (!word.empty() && std::ranges::all_of(word, is_plain)) return std::string(word);
  std::string text = "'";
  for (const char c : word) text += c == '\'' ? "'\\''" : std::string(1, c);
  return text + "'";
}

std::vector<std::string> split_list(std::string_view text, char separator) {
  constexpr std::string_view kSpaces = " \t\r";
  std::vector<std::string> items;
  for (std::size_t at = 0; at <= text.size();) {
    const std::string_view item = text.substr(at, text.find(separator, at) - at);
    if (const std::size_t first = item.find_first_not_of(kSpaces); first != std::string_view::npos)
      items.emplace_back(item.substr(first, item.find_last_not_of(kSpaces) + 1 - first));
    at += item.size() + 1;
  }
  return items;
}

std::string listed(std::span<const std::string> names) {
  constexpr std::size_t kMost = 48;
  std::string result;
  for (std::size_t i = 0; i < names.size(); ++i) {
    if (i > 0) result += ", ";
    if (i == kMost - 1 && names.size() > kMost) {
      result += "..., ";
      i = names.size() - 1;
    }
    result += printable(names[i]);
  }
  return result;
}

std::string suggestion(std::string_view word, std::span<const std::string> choices) {
  const std::string* nearest = nullptr;
  std::size_t least = std::max<std::size_t>(2, word.size() / 3) + 1;
  for (const std::string& choice : choices) {
    const std::size_t distance = edit_distance(word, choice);
    if (distance < least && distance < word.size()) {
      least = distance;
      nearest = &choice;
    }
  }
  return nearest == nullptr ? "" : fmt::format(" Did you mean {}?", printable(*nearest));
}

std::string lower(std::string_view text) {
  std::string result(text);
  for (char& c : result) c = lower(c);
  return result;
}

bool equal_ignoring_case(std::string_view a, std::string_view b) {
  return std::ranges::equal(a, b, [](char x, char y) { return lower(x) == lower(y); });
}

}  // namespace shoal
