#pragma once

#include <charconv>
#include <map>
#include <string>
#include <string_view>
#include <type_traits>

#include "base/checks.h"
#include "options/option.h"

// These functions set options from the text of flags. The command reads its arguments with them, and `auto` its choice,
// so the flags that `auto` prints mean the same to both.

namespace shoal {

/// Reads a number more strictly than CLI11, which takes 010 for 8 and wraps -1 round to a huge seed.
template <typename T>
T to_number(const std::string& flag, const std::string& text) {
  T value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  require(error != std::errc::result_out_of_range, flag, "within range", in_quotes(text));
  const char* kind = std::is_unsigned_v<T>   ? "a whole number, 0 or more"
                     : std::is_integral_v<T> ? "a whole number"
                                             : "a number";
  require(error == std::errc() && end == text.data() + text.size(), flag, kind, in_quotes(text));
  return value;
}

/// Sets `target` from the text that follows the option's flag, which is empty for a switch.
void read_flag(const Option& option, const std::string& text, MemberPointer target);

/// Some flags of the option table, each with its value. No value has a space, and that of a switch is empty.
using FlagValues = std::map<std::string, std::string>;

void apply_flags(const FlagValues& flags, TrainOptions& options);

/// Convert flags to and from a line such as "--knots 64 --calibrate", which has them in the order of the help.
std::string format_flags(const FlagValues& flags);
FlagValues parse_flags(std::string_view line);
/// Returns each of such lines without the flags that all of them have.
std::vector<std::string> without_common_flags(const std::vector<std::string>& lines);

}  // namespace shoal
