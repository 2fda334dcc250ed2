#include "data/spellings.h"

#include <algorithm>
#include <cmath>

#include "data/cells.h"
#include "data/lists.h"
#include "data/times.h"

namespace shoal {
namespace {

constexpr std::size_t kIsoDateSize = std::string_view("2024-01-02").size();

/// Returns whether the id starts as an ISO 8601 date does, with two digits each for the month and the day.
bool starts_with_iso_date(std::string_view id) {
  return id.size() >= kIsoDateSize && id[4] == '-' && id[7] == '-' && is_digit(id[kIsoDateSize - 1]);
}

/// Writes the id of a timestamp to `scratch`, or returns false if `id` is not a timestamp.
bool write_in_utc(std::string_view id, std::string& scratch) {
  if (!starts_with_iso_date(id)) return false;
  // The fraction of a second stays text, because a double cannot hold nanoseconds beside the date.
  const std::size_t point = std::min(id.find('.'), id.size());
  const std::size_t end = std::min(id.find_first_not_of("0123456789", point + 1), id.size());
  std::string zone(id.substr(end));
  // After a fraction, `canonical_id` has also taken the zeros off the end of an offset.
  if (const std::size_t sign = zone.find_first_of("+-"); sign != std::string::npos)
    zone.resize(std::max(zone.size(), sign + (zone.find(':') == std::string::npos ? 5 : 6)), '0');
  const std::optional<double> seconds = parse_date(scratch.assign(id.substr(0, point)).append(zone));
  if (!seconds || *seconds != std::floor(*seconds)) return false;
  scratch.clear();
  write_moment(std::llround(*seconds), 0, scratch);
  if (end > point + 1) scratch += id.substr(point, end - point);
  return true;
}

Spelling spelling_of(std::string_view canonical) {
  if (canonical == "true" || canonical == "false") return Spelling::kTrueFalse;
  if (canonical == "1" || canonical == "0") return Spelling::kOneZero;
  std::string scratch;
  return write_in_utc(canonical, scratch) ? Spelling::kTimestamp : Spelling::kAsWritten;
}

}  // namespace

const std::vector<std::string>& spelling_names() {
  static const std::vector<std::string> names = {"as-written", "true-false", "one-zero", "timestamp"};
  return names;
}

Spelling guess_spelling(std::span<const std::string> cells, const MissingValues& missing,
                        std::optional<char> delimiter) {
  std::optional<Spelling> common;
  const auto fits = [&](std::string_view id) {
    if (missing.contains(id)) return true;
    const Spelling own = spelling_of(canonical_id(id));
    // Files from two tools may have booleans in both spellings.
    const bool is_mixed =
        std::minmax({own, common.value_or(own)}) == std::pair(Spelling::kTrueFalse, Spelling::kOneZero);
    if (own == Spelling::kAsWritten || (own != common.value_or(own) && !is_mixed)) return false;
    common = is_mixed ? Spelling::kTrueFalse : own;
    return true;
  };
  ListScanner lists;
  const bool all_fit = std::ranges::all_of(cells, [&](const std::string& cell) {
    return delimiter ? std::ranges::all_of(lists.split(cell, *delimiter), fits) : fits(cell);
  });
  return all_fit && common ? *common : Spelling::kAsWritten;
}

std::string_view respell(Spelling spelling, std::string_view canonical, std::string& scratch) {
  switch (spelling) {
    case Spelling::kTrueFalse:
      return canonical == "1" ? "true" : canonical == "0" ? "false" : canonical;
    case Spelling::kOneZero:
      return canonical == "true" ? "1" : canonical == "false" ? "0" : canonical;
    case Spelling::kTimestamp:
      return canonical.size() > kIsoDateSize && write_in_utc(canonical, scratch) ? canonical_id(scratch) : canonical;
    default:
      return canonical;
  }
}

}  // namespace shoal
