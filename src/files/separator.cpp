#include "files/separator.h"

#include <algorithm>
#include <tuple>

#include "data/encoder.h"
#include "data/names.h"
#include "files/record_scanner.h"

namespace shoal {
namespace {

std::vector<std::size_t> widths_with(char separator, std::string_view start) {
  constexpr std::size_t kRecords = 50;
  std::string text(start.substr(0, whole_records(start, separator)));
  RecordScanner scanner;
  scanner.reset(text, separator, 1);
  std::vector<std::size_t> widths;
  try {
    while (widths.size() < kRecords && scanner.next()) {
      if (!scanner.is_blank()) widths.push_back(scanner.cells().size());
    }
  } catch (const CellError&) {
    // The separator is judged by the records before. If it is chosen, reading reports the fault.
  }
  return widths;
}

bool has_commas_only_in_numbers(std::string_view text) {
  for (std::size_t at = text.find(','); at != std::string_view::npos; at = text.find(',', at + 1)) {
    if (at == 0 || at + 1 == text.size() || !is_digit(text[at - 1]) || !is_digit(text[at + 1])) return false;
  }
  return true;
}

}  // namespace

std::size_t usual_width(const std::vector<std::size_t>& widths) {
  const auto is_rarer = [&](std::size_t a, std::size_t b) {
    return std::count(widths.begin(), widths.end(), a) < std::count(widths.begin(), widths.end(), b);
  };
  return widths.empty() ? 0 : *std::max_element(widths.begin(), widths.end(), is_rarer);
}

char guess_separator(std::string_view text, const std::vector<std::string>& expected_names) {
  constexpr std::size_t kBytesToInspect = 64 << 10;
  if (const std::size_t end = text.find('\n', kBytesToInspect); end < text.size()) text = text.substr(0, end + 1);
  const std::string first_line(trim(text.substr(0, text.find('\n'))));
  if (NameIndex(expected_names).find(first_line)) return first_line.find(',') == std::string::npos ? ',' : '\t';
  char best = ',';
  std::pair<std::ptrdiff_t, std::size_t> best_score{0, 1};
  for (const char separator : kSeparators) {
    const std::vector<std::size_t> widths = widths_with(separator, text);
    std::size_t width = usual_width(widths);
    if (width == 1) width = std::max(widths.front(), widths.size() < 10 ? widths.back() : 1);
    const std::pair score(std::count(widths.begin(), widths.end(), width), width);
    const bool has_rival = best_score.second > 1;
    // Spaces are in titles, names and times too, and commas in numbers.
    const bool is_doubtful =
        (separator == ' ' && (has_rival || score.first * 10 < std::ssize(widths) * 9)) ||
        (separator == ',' && has_rival && score.first == best_score.first && has_commas_only_in_numbers(text));
    if (width > 1 && !is_doubtful && score > best_score) std::tie(best, best_score) = std::pair(separator, score);
  }
  return best;
}

}  // namespace shoal
