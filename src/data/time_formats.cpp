#include "data/time_formats.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <cmath>
#include <set>

#include "data/cells.h"
#include "data/times.h"

namespace shoal {
namespace {

/// A time of day and a zone may follow each of these formats.
constexpr auto kUsualFormats = std::to_array<std::string_view>({
    "%Y-%m-%d",    "%Y/%m/%d",    "%Y.%m.%d",       "%Y年%m月%d日",      "%d/%m/%Y",     "%m/%d/%Y",    "%d/%m/%y",
    "%m/%d/%y",    "%y/%m/%d",    "%d.%m.%Y",       "%m.%d.%Y",          "%d.%m.%y",     "%m.%d.%y",    "%y.%m.%d",
    "%d-%m-%Y",    "%m-%d-%Y",    "%d-%m-%y",       "%m-%d-%y",          "%y-%m-%d",     "%d %b %Y",    "%d %b %y",
    "%d-%b-%Y",    "%d-%b-%y",    "%d/%b/%Y",       "%d/%b/%y",          "%d.%b %Y",     "%b %d %Y",    "%b.%d %Y",
    "%b-%d-%Y",    "%b/%d/%Y",    "%Y-%b-%d",       "%Y %b %d",          "%a %d %b %Y",  "%a %d %b %y", "%a %d-%b-%Y",
    "%a %d-%b-%y", "%a %b %d %Y", "%a %b %d %T %Y", "%a %b %d %T %Z %Y", "%a %d/%m/%Y",  "%a %m/%d/%Y", "%a %d.%m.%Y",
    "%Y_%m_%d",    "%Y%m%d",      "%Y%m%d%H",       "%Y%m%d%H%M",        "%Y%m%d%H%M%S", "%y%m%d%H",
});

/// Rules out most ids and numbers cheaply, so that the formats are tried on few columns.
bool could_be_date(std::string_view cell) {
  constexpr std::size_t kShortest = 6;
  constexpr std::size_t kLongest = 100;
  if (cell.size() < kShortest || cell.size() > kLongest || std::ranges::none_of(cell, is_digit)) return false;
  if (parse_number(cell)) return canonical_id(cell).size() >= 8 && std::ranges::all_of(canonical_id(cell), is_digit);
  const auto* gap = std::find_if_not(std::ranges::find_if(cell, is_digit), cell.end(), is_digit);
  if (std::none_of(gap, cell.end(), is_digit)) return false;
  // Letters and digits alone are a date only as in "05MAR2024" and "20240305T134500Z".
  const auto letters = std::ranges::count_if(cell, is_letter);
  return letters + std::ranges::count_if(cell, is_digit) < std::ssize(cell) || letters == 3 || cell.find('T') == 8;
}

/// Records which cells of a column one date format can parse, among those that are not ISO dates.
struct FormatFit {
  FormatFit(std::string_view given, std::span<const std::string_view> cells) : format(given) {
    for (const std::string_view cell : cells) {
      const std::optional<double> time = parse_formatted(cell, format);
      is_read.push_back(time.has_value());
      if (!time) continue;
      ++count;
      const std::chrono::sys_seconds moment(std::chrono::seconds(std::llround(*time)));
      years.insert(std::chrono::year_month_day(std::chrono::floor<std::chrono::days>(moment)).year());
    }
  }

  /// Returns whether this format could be the one that is meant, although `best` reads as many cells or more.
  bool rivals(const FormatFit& best) const {
    // "25/03/24" could be a day of 2025 too, but not if the year would then change more often than the day.
    if (format.starts_with("%y") && best.format.ends_with("%y"))
      return count == best.count && years.size() <= best.years.size();
    if (count == best.count) return true;
    // Both "13/01/2024" and "01/13/2024" occur.
    return std::ranges::is_permutation(format, best.format) &&
           !std::ranges::equal(is_read, best.is_read, [](bool own, bool other) { return !own || other; });
  }

  std::string format;
  std::vector<bool> is_read;
  std::size_t count = 0;
  std::set<std::chrono::year> years;
};

}  // namespace

std::vector<std::string> find_time_formats(std::span<const std::string_view> cells) {
  constexpr std::size_t kProbes = 5;
  const std::size_t most_unread = cells.size() / 20;
  std::vector<std::string_view> others;
  std::size_t hopeless = 0;
  for (const std::string_view cell : cells) {
    if (parse_date(cell)) continue;
    others.push_back(cell);
    if (!could_be_date(cell) && ++hopeless > most_unread) return {};
  }

  // Only the formats that read one of a few cells are tried on all of them.
  std::vector<FormatFit> fits;
  const std::size_t probes = std::min({kProbes, most_unread + 1, others.size()});
  for (const std::string_view usual : kUsualFormats) {
    const std::string format(usual);
    bool is_promising = false;
    for (std::size_t i = 0; i < probes && !is_promising; ++i) {
      const std::string_view cell = others[i * others.size() / probes];
      is_promising = (usual.substr(2, 2) == "%m" || !parse_number(cell)) && parse_formatted(cell, format);
    }
    if (is_promising) fits.emplace_back(format, others);
  }
  const auto best = std::ranges::max_element(fits, {}, &FormatFit::count);
  const bool are_iso = !cells.empty() && others.size() <= most_unread;
  if (best == fits.end() || others.size() - best->count > most_unread)
    return are_iso ? std::vector<std::string>(1) : std::vector<std::string>();
  std::vector<std::string> formats;
  for (const FormatFit& fit : fits) {
    if (&fit == &*best || fit.rivals(*best)) formats.push_back(fit.format);
  }
  // A few stray cells do not make ISO dates unclear. They are counted as no times.
  return are_iso && formats.size() > 1 ? std::vector<std::string>(1) : formats;
}

}  // namespace shoal
