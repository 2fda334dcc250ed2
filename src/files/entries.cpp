#include "files/entries.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "data/encoder.h"
#include "data/names.h"

namespace shoal {

void EntryLine::read(std::string_view line) {
  constexpr std::string_view kSpaces = " \t";
  entries.clear();
  label = query = {};
  line = line.substr(0, line.find('#'));
  for (std::size_t at = 0; at < line.size();) {
    const std::string_view word = line.substr(at, line.find_first_of(kSpaces, at) - at);
    const std::size_t colon = word.rfind(':');
    if (colon == std::string_view::npos && at == 0) {
      label = word;
    } else if (word.starts_with("qid:")) {
      query = word.substr(word.find(':') + 1);
    } else if (colon == std::string_view::npos || colon == 0 || !parse_number(word.substr(colon + 1))) {
      throw CellError(fmt::format("{} is not an entry such as 12:0.5.", in_quotes(word)));
    } else if (entries.size() < kMostColumns) {
      entries.push_back({word.substr(0, colon), word.substr(colon + 1)});
    }
    at = line.find_first_not_of(kSpaces, at + word.size());
  }
}

void EntryLine::check_single_label() const {
  if (!is_label_list(label)) return;
  throw CellError(fmt::format("the row has the labels {}, as in multi-label libsvm, but Shoal predicts one label.",
                              in_quotes(label)));
}

bool wants_query(const FormatHints& hints) {
  return hints.plan != nullptr && (hints.plan->group == "qid" || std::ranges::count(hints.plan->texts, "qid") > 0);
}

bool is_label_list(std::string_view word) {
  // A sign after a digit is part of a date.
  const auto is_inner_sign = [](char before, char c) { return before != ',' && (c == '-' || c == '+'); };
  return word.find(',') != std::string_view::npos && is_digit(word.back()) &&
         word.find_first_not_of("0123456789,-+") == std::string_view::npos &&
         std::ranges::adjacent_find(word, is_inner_sign) == word.end();
}

void add_to_bag(std::string& bag, std::string_view id, double value) {
  if (value == 0) return;
  if (value == 1) return add_to_list(bag, id, true);
  const double rounded = std::copysign(std::exp2(std::floor(std::log2(std::abs(value)))), value);
  add_to_list(bag, fmt::format("{}:{}", id, rounded), true);
}

}  // namespace shoal
