#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

// Times are seconds since 1970 began in UTC. One without a zone is taken as it is written.

namespace shoal {

/// Parses a date with the year first, then perhaps a time and an offset, as in "2024-01-02T03:04:05.6+01:00".
std::optional<double> parse_date(std::string_view trimmed);

/// Parses what `parse_date` does, or a count of seconds, milliseconds, microseconds or nanoseconds that lies between
/// 1973 and 5138.
std::optional<double> parse_time(std::string_view trimmed);

/// Parses a date in a format of `strptime`, such as "%d/%m/%Y". A time of day may follow, with AM or PM, and then an
/// offset or the name of a zone. Commas count as spaces.
std::optional<double> parse_formatted(std::string_view trimmed, const std::string& format);

/// Parses a cell of a column whose dates have that format. ISO dates are read too, because typed times are written so.
std::optional<double> parse_time(std::string_view trimmed, const std::string& format);

/// Returns whether `format` gives a year, a month and a day, and has only fields that `parse_formatted` knows.
bool is_time_format(std::string_view format);

/// Returns the hour of the day, from 0 to 23.
std::uint64_t hour_of(double time);
/// Returns the day of the week, from 0 for Monday.
std::uint64_t weekday_of(double time);

/// These add to `text` what Arrow's cast to a string gives. `ticks` have `digits` decimal places of a second.
void write_date(std::int64_t days, std::string& text);
void write_clock(std::int64_t ticks, int digits, std::string& text);
void write_moment(std::int64_t ticks, int digits, std::string& text);

}  // namespace shoal
