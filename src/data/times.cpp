#include "data/times.h"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <cmath>

#include "data/cells.h"

namespace shoal {
namespace {

constexpr std::int64_t kHour = 3600;
constexpr std::int64_t kDay = 24 * kHour;

/// Takes pieces off the start of a text. After one that is not there, `failed` stays true.
struct Cursor {
  bool take(std::string_view any_of) {
    const bool found = !rest.empty() && any_of.find(rest[0]) != std::string_view::npos;
    rest.remove_prefix(found ? 1 : 0);
    return found;
  }

  void expect(std::string_view any_of) { failed |= !take(any_of); }

  int number(std::size_t least_digits, std::size_t most_digits, int most) {
    int value = 0;
    std::size_t digits = 0;
    for (; digits < std::min(most_digits, rest.size()) && is_digit(rest[digits]); ++digits)
      value = value * 10 + (rest[digits] - '0');
    rest.remove_prefix(digits);
    failed |= digits < least_digits || value > most;
    return value;
  }

  std::string_view rest;
  bool failed = false;
};

double take_clock(Cursor& text) {
  double seconds = text.number(1, 2, 24) * static_cast<double>(kHour);
  text.expect(":");
  seconds += text.number(2, 2, 59) * 60;
  if (!text.take(":")) return seconds;
  seconds += text.number(2, 2, 60);
  if (!text.take(".,")) return seconds;
  for (double unit = 1; !text.rest.empty() && is_digit(text.rest[0]);) seconds += text.number(1, 1, 9) * (unit /= 10);
  return seconds;
}

double take_offset(Cursor& text) {
  text.take(" ");
  if (text.rest == "Z" || text.rest == "UTC" || text.rest == "GMT") text.rest = {};
  if (text.rest.empty()) return 0;
  const int sign = text.rest[0] == '-' ? -1 : 1;
  text.expect("+-");
  const int hours = text.number(2, 2, 23);
  text.take(":");
  return sign * 60.0 * (hours * 60 + text.number(0, 2, 59));
}

std::int64_t divide_down(std::int64_t n, std::int64_t by) { return n / by - (n % by < 0 ? 1 : 0); }

std::int64_t remainder_of(std::int64_t n, std::int64_t by) { return (n % by + by) % by; }

std::int64_t ticks_in_second(int digits) { return std::llround(std::pow(10, digits)); }

}  // namespace

std::optional<double> parse_date(std::string_view trimmed) {
  Cursor text{trimmed};
  const std::chrono::year year(text.number(4, 4, 9999));
  const std::string_view mark = text.rest.starts_with('/') ? "/" : "-";
  text.expect(mark);
  const int month = text.number(1, 2, 12);
  text.expect(mark);
  const std::chrono::year_month_day date = year / month / text.number(1, 2, 31);
  if (text.failed || !date.ok()) return std::nullopt;
  auto seconds = static_cast<double>(std::chrono::sys_days(date).time_since_epoch().count() * kDay);
  if (text.take("T ")) {
    seconds += take_clock(text);
    seconds -= take_offset(text);
  }
  return text.failed || !text.rest.empty() ? std::nullopt : std::optional(seconds);
}

std::optional<double> parse_time(std::string_view trimmed) {
  const std::optional<double> count = parse_number(trimmed);
  if (!count) return parse_date(trimmed);
  for (const double unit : {1.0, 1e3, 1e6, 1e9}) {
    if (*count >= 1e8 * unit && *count < 1e11 * unit) return *count / unit;
  }
  return std::nullopt;
}

std::uint64_t hour_of(double time) {
  return static_cast<std::uint64_t>(remainder_of(std::llround(std::floor(time / kHour)), 24));
}

std::uint64_t weekday_of(double time) {
  constexpr std::int64_t kThursday = 3;
  return static_cast<std::uint64_t>(remainder_of(std::llround(std::floor(time / kDay)) + kThursday, 7));
}

void write_date(std::int64_t days, std::string& text) {
  constexpr std::int64_t kMostDays = 10'000'000;  // The calendar ends soon after.
  const std::chrono::year_month_day date(
      std::chrono::sys_days(std::chrono::days(std::clamp(days, -kMostDays, kMostDays))));
  fmt::format_to(std::back_inserter(text), "{:04}-{:02}-{:02}", static_cast<int>(date.year()),
                 static_cast<unsigned>(date.month()), static_cast<unsigned>(date.day()));
}

void write_clock(std::int64_t ticks, int digits, std::string& text) {
  const std::int64_t second = ticks_in_second(digits);
  const std::int64_t seconds = remainder_of(divide_down(ticks, second), kDay);
  fmt::format_to(std::back_inserter(text), "{:02}:{:02}:{:02}", seconds / kHour, seconds / 60 % 60, seconds % 60);
  if (digits > 0) fmt::format_to(std::back_inserter(text), ".{:0{}}", remainder_of(ticks, second), digits);
}

void write_moment(std::int64_t ticks, int digits, std::string& text) {
  write_date(divide_down(ticks, kDay * ticks_in_second(digits)), text);
  write_clock(ticks, digits, text += ' ');
}

}  // namespace shoal
