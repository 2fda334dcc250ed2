#include "data/times.h"

// The names of months are English, whatever the locale.
#define ONLY_C_LOCALE 1
// GCC wrongly finds a variable of the library's parser uninitialized.
#pragma GCC diagnostic push
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
// For Arm, GCC 12 sees an overflow in the library's reading of numbers, which has none.
#ifndef __clang__
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wstringop-overflow"
#endif
#include <date/date.h>
#ifndef __clang__
#pragma GCC diagnostic pop
#endif

#pragma GCC diagnostic pop
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cmath>
#include <sstream>

#include "data/cells.h"

namespace shoal {
namespace {

constexpr std::int64_t kHour = 3600;
constexpr std::int64_t kDay = 24 * kHour;

/// Consumes the characters and numbers of a date from the start of a text. Once an expected one is not there, `failed`
/// stays true.
struct Cursor {
  bool take(std::string_view any_of) {
    const bool found = !rest.empty() && any_of.find(rest[0]) != std::string_view::npos;
    rest.remove_prefix(found ? 1 : 0);
    return found;
  }

  void expect(std::string_view any_of) { failed |= !take(any_of); }

  /// Takes a word in any letter case, unless it is only the start of a longer one.
  bool take_word(std::string_view word) {
    const bool found = equal_ignoring_case(rest.substr(0, word.size()), word) &&
                       (rest.size() == word.size() || !is_letter(rest[word.size()]));
    rest.remove_prefix(found ? word.size() : 0);
    return found;
  }

  bool is_at_digit() const { return !rest.empty() && is_digit(rest[0]); }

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

double take_fraction(Cursor& text) {
  double seconds = 0;
  if (!text.take(".,")) return seconds;
  for (double unit = 1; text.is_at_digit();) seconds += text.number(1, 1, 9) * (unit /= 10);
  return seconds;
}

double take_clock(Cursor& text) {
  double seconds = text.number(1, 2, 24) * static_cast<double>(kHour);
  text.expect(":");
  seconds += text.number(2, 2, 59) * 60;
  if (!text.take(":")) return seconds;
  seconds += text.number(2, 2, 60);
  return seconds + take_fraction(text);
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

/// Takes a time of day in more spellings than ISO's: "13", "134500", "13.45" and "1:45 p.m." too.
double take_any_clock(Cursor& text) {
  int hour = text.number(1, 2, 24);
  double seconds = 0;
  if (text.take(":.-h") || text.is_at_digit()) {
    seconds = text.number(2, 2, 59) * 60;
    if (text.take(":.") || text.is_at_digit()) {
      seconds += text.number(2, 2, 60);
      seconds += take_fraction(text);
    }
  }
  text.take(" ");
  const bool is_pm = text.take_word("pm") || text.take_word("p.m.");
  if (is_pm || text.take_word("am") || text.take_word("a.m.")) {
    text.failed |= hour > 12;
    hour = hour % 12 + (is_pm ? 12 : 0);
  }
  return seconds + hour * static_cast<double>(kHour);
}

/// Takes a zone, and returns the seconds by which it is ahead of UTC. A zone is an offset, a name, or both, as in
/// "GMT+0100 (CET)".
double take_zone(Cursor& text) {
  // These are the zones of RFC 2822, and other common ones that have one meaning.
  constexpr auto kZones = std::to_array<std::pair<std::string_view, int>>({
      {"Z", 0},    {"UT", 0},   {"UTC", 0},  {"GMT", 0},  {"EST", -5}, {"EDT", -4}, {"CST", -6},  {"CDT", -5},
      {"MST", -7}, {"MDT", -6}, {"PST", -8}, {"PDT", -7}, {"WET", 0},  {"WEST", 1}, {"BST", 1},   {"CET", 1},
      {"CEST", 2}, {"EET", 2},  {"EEST", 3}, {"MSK", 3},  {"JST", 9},  {"KST", 9},  {"AEST", 10}, {"AEDT", 11},
  });
  text.take(" ");
  const auto* zone = std::ranges::find_if(kZones, [&](const auto& each) { return text.take_word(each.first); });
  double seconds = zone == kZones.end() ? 0 : zone->second * static_cast<double>(kHour);
  const int sign = text.rest.starts_with('-') ? -1 : 1;
  const bool has_offset = seconds == 0 && text.take("+-");
  if (has_offset) {
    const int hours = text.number(1, 2, 23);
    text.take(":");
    seconds = sign * 60.0 * (hours * 60 + text.number(0, 2, 59));
  }
  // A name after the offset says the same again.
  if ((has_offset || zone != kZones.end()) && text.take(" [") && !text.is_at_digit()) text.rest = {};
  return seconds;
}

/// Copies a date to `plain` without what formats do not mention: brackets around it all, commas, "th" after a day, and
/// spare spaces.
void normalize_date_text(std::string_view trimmed, std::string& plain) {
  constexpr std::array<std::string_view, 4> kOrdinals = {"st", "nd", "rd", "th"};
  constexpr std::array<std::string_view, 4> kSpaces = {" ", ",", "\u00a0", "\u202f"};
  const bool is_in_brackets = trimmed.starts_with('[') && trimmed.ends_with(']');
  Cursor text{is_in_brackets ? trimmed.substr(1, trimmed.size() - 2) : trimmed};
  plain.clear();
  while (!text.rest.empty()) {
    const char last = plain.empty() ? ' ' : plain.back();
    if (is_digit(last) && std::ranges::any_of(kOrdinals, [&](std::string_view word) { return text.take_word(word); }))
      continue;
    const auto* space = std::ranges::find_if(kSpaces, [&](std::string_view one) { return text.rest.starts_with(one); });
    const bool starts_fraction = text.rest[0] == ',' && plain.size() > 3 && plain[plain.size() - 3] == ':';
    if (space == kSpaces.end() || starts_fraction) {
      plain += text.rest[0];
      text.rest.remove_prefix(1);
      continue;
    }
    // The space in "5. 3. 2024" is spare too.
    if (last != ' ' && (last != '.' || std::ranges::count(plain, '.') > 2)) plain += ' ';
    text.rest.remove_prefix(space->size());
  }
}

/// Returns the number of digits in a date of a format such as "%Y%m%d", or 0 if the format has anything between its
/// fields.
std::size_t compact_width(std::string_view format) {
  if (format.find_first_not_of("%YymdHMS") != std::string_view::npos) return 0;
  return format.size() + 2 * static_cast<std::size_t>(std::ranges::count(format, 'Y'));
}

/// Takes what stands between a date and its time of day. Returns whether there is such a time.
bool take_gap(Cursor& text, std::string_view format) {
  if (text.take(" ")) {
    if (text.take_word("at") || text.rest.starts_with("- ")) text.take("-"), text.take(" ");
    return text.is_at_digit();
  }
  // Apache's logs have a colon there, and names of files a dash or a slash.
  return text.take("Tt_") || (format.ends_with("%Y") && text.take(":")) ||
         (format.starts_with("%Y") && text.take("-/")) || (format.ends_with("日") && text.is_at_digit());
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

std::optional<double> parse_formatted(std::string_view trimmed, const std::string& format) {
  const std::size_t width = compact_width(format);
  // Making a stream costs more than parsing a date, so each thread reuses its stream and its text.
  thread_local std::istringstream stream;
  thread_local std::string plain;
  // A column of floats writes 20240305 as "20240305.0".
  normalize_date_text(width > 0 ? canonical_id(trimmed) : trimmed, plain);
  if (width > 0 && std::min(plain.find_first_not_of("0123456789"), plain.size()) != width) return std::nullopt;

  stream.clear();
  stream.str(plain);
  date::fields<std::chrono::seconds> fields;
  std::string zone;
  std::chrono::minutes offset{};
  date::from_stream(stream, format.c_str(), fields, &zone, &offset);
  // "%Y" also takes "24", and the first digits of a count of seconds.
  const date::year earliest(width > 0 ? 1900 : 1000);
  if (stream.fail() || !fields.ymd.ok() || fields.ymd.year() < earliest || !fields.tod.in_conventional_range() ||
      (width > 0 && fields.ymd.year() > date::year(2100)))
    return std::nullopt;

  const date::sys_seconds moment = date::sys_days(fields.ymd) + fields.tod.to_duration() - offset;
  auto seconds = static_cast<double>(moment.time_since_epoch().count());
  stream.clear();
  Cursor text{std::string_view(plain).substr(static_cast<std::size_t>(stream.tellg()))};
  if (fields.has_tod) {
    seconds += width > 0 ? 0 : take_fraction(text);
  } else if (take_gap(text, format)) {
    seconds += take_any_clock(text);
  }
  // A zone that "%Z" has taken and that is not known leaves the time as it is written.
  Cursor named_zone{zone};
  const double zone_seconds = take_zone(named_zone);
  seconds -= take_zone(text) + (named_zone.failed || !named_zone.rest.empty() ? 0 : zone_seconds);
  return text.failed || !text.rest.empty() ? std::nullopt : std::optional(seconds);
}

std::optional<double> parse_time(std::string_view trimmed, const std::string& format) {
  if (format.empty()) return parse_time(trimmed);
  if (const std::optional<double> time = parse_formatted(trimmed, format)) return time;
  // Among dates such as 2024031517, one that is wrong must not pass for a count of seconds.
  return compact_width(format) > 0 ? parse_date(trimmed) : parse_time(trimmed);
}

bool is_time_format(std::string_view format) {
  std::string fields;
  for (std::size_t at = format.find('%'); at != std::string_view::npos; at = format.find('%', at + 2))
    fields += at + 1 < format.size() ? format[at + 1] : '%';
  const auto has = [&](const char* any_of) { return fields.find_first_of(any_of) != std::string::npos; };
  return fields.find_first_not_of("YymbBdeaAHIMSTpzZ") == std::string::npos && has("Yy") && has("mbB") && has("de") &&
         has("I") == has("p");
}

std::uint64_t hour_of(double time) {
  return static_cast<std::uint64_t>(remainder_of(std::llround(std::floor(time / kHour)), 24));
}

std::uint64_t weekday_of(double time) {
  const std::chrono::sys_days day(std::chrono::days(std::llround(std::floor(time / kDay))));
  return std::chrono::weekday(day).iso_encoding() - 1;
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
