#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace shoal {

/// Returns `text` with control characters and broken UTF-8 escaped, so that it cannot steer a terminal.
std::string printable(std::string_view text);
/// Returns a user's text as a message shows it: printable, cut short if long, and in quotes.
std::string in_quotes(std::string_view text);
/// Formats 1234567 as "1,234,567".
std::string with_commas(std::uint64_t number);
/// Formats a number as sixteen hexadecimal digits.
std::string in_hex(std::uint64_t number);
/// Parses a text that has only digits of that `base`. Returns nothing for any other, or if the number is too large.
std::optional<std::uint64_t> parse_count(std::string_view text, int base = 10);
/// Parses what `in_hex` gave. Any other text is an `InputError`.
std::uint64_t from_hex(std::string_view text);
/// Formats a count with its noun, as in "1 row" and "1,200 rows".
std::string counted(std::uint64_t number, std::string_view noun);
/// Formats a size, as in "1.5 GB".
std::string in_bytes(std::uint64_t bytes);

/// Formats a duration, as in "0.42 s", "38 s" and "2 h 05 min".
std::string format_duration(double seconds);
/// Formats a table for a terminal, with its cells flush right.
std::string aligned(const std::vector<std::vector<std::string>>& rows);
/// Quotes `word` so that a shell reads it as one word.
std::string shell_quoted(std::string_view word);
/// Splits a list such as "a, b" into its items, without the spaces around them. Empty items are left out.
std::vector<std::string> split_list(std::string_view text, char separator = ',');
/// Joins names with commas. A long list loses its middle.
std::string listed(std::span<const std::string> names);
/// Returns " Did you mean X?" for the choice nearest to `word`, or an empty text if none is near.
std::string suggestion(std::string_view word, std::span<const std::string> choices);

/// Lowers ASCII letters only, whatever the locale.
constexpr char lower(char c) { return c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c; }
constexpr bool is_digit(char c) { return c >= '0' && c <= '9'; }
std::string lower(std::string_view text);
bool equal_ignoring_case(std::string_view a, std::string_view b);
}  // namespace shoal
