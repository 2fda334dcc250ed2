#include "data/list_guesses.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>
#include <vector>

#include "data/cells.h"
#include "data/lists.h"
#include "data/localized_numbers.h"

namespace shoal {
namespace {

using ListCells = std::span<const std::string_view>;

/// Each of these delimiters may occur inside the items that a later one separates. Hive writes "\x02".
constexpr std::string_view kUsualDelimiters = " ,;^|\t\n\x02";
constexpr std::size_t kFirstRevisionDelimiters = 5;
/// These characters are more often a part of an id.
constexpr std::string_view kRareDelimiters = "_-+&~#/:";

bool contains(std::string_view text, char mark) { return text.find(mark) != std::string_view::npos; }

std::size_t count_with(ListCells cells, char mark) {
  return static_cast<std::size_t>(std::ranges::count_if(cells, [&](auto cell) { return contains(cell, mark); }));
}

/// Returns whether `mark` is in a twentieth of the cells or more. Many lists have only one id.
bool is_frequent(ListCells cells, char mark) { return !cells.empty() && count_with(cells, mark) * 20 >= cells.size(); }

bool have_only_digits(ListCells cells, char mark) {
  return std::ranges::all_of(cells, [&](std::string_view cell) {
    return std::ranges::all_of(cell, [&](char c) { return is_digit(c) || c == mark || c == ' '; });
  });
}

bool have_several_lengths(ListCells cells, char mark) {
  return std::ranges::any_of(cells, [&](std::string_view cell) {
    return std::ranges::count(cell, mark) != std::ranges::count(cells[0], mark);
  });
}

bool is_part_of_id(char c) { return is_digit(c) || is_letter(c) || c == '_' || c == '-'; }

/// Returns the delimiter of cells in square brackets. Commas and quotes separate their items in any case, and so do the
/// spaces between numbers.
char delimiter_in_brackets(ListCells cells) {
  if (count_with(cells, ',') + count_with(cells, '"') + count_with(cells, '\'') > 0) return '|';
  for (const char mark : {'|', '^', ';'}) {
    if (count_with(cells, mark) > 0) return mark;
  }
  ListScanner lists;
  const auto has_words = [&](std::string_view cell) {
    return std::ranges::any_of(lists.split(cell, '|'), [](std::string_view item) { return contains(item, ' '); });
  };
  return std::ranges::any_of(cells, has_words) ? ' ' : '|';
}

/// Returns whether cells that have only digits, and commas or spaces, are lists and not numbers such as "12,500".
bool are_lists_of_numbers(ListCells cells, char mark, bool is_named_like_list) {
  const bool vary = have_several_lengths(cells, mark);
  const auto is_no_number = [](std::string_view cell) {
    return !to_plain_number(cell, '.') && !to_plain_number(cell, ',');
  };
  if (static_cast<std::size_t>(std::ranges::count_if(cells, is_no_number)) * 100 >= cells.size())
    return vary || is_named_like_list;

  // The cells may be numbers with thousands marks, such as 12,045, or lists of ids. In such numbers, about a tenth of
  // the groups after a mark start with a zero, and the group before the first mark has one to three digits.
  ListScanner lists;
  std::set<std::string_view> combinations;
  std::set<std::string_view> first_groups;
  std::set<std::string_view> later_groups;
  bool have_three_digits = true;
  for (const std::string_view cell : cells) {
    const std::vector<std::string_view>& items = lists.split(cell, mark);
    if (items.size() > 1) combinations.insert(cell);
    for (std::size_t i = 0; i < items.size(); ++i) {
      if (i > 0 && items[i].size() > 1 && items[i][0] == '0') return false;
      (i > 0 ? later_groups : first_groups).insert(items[i]);
      have_three_digits &= items[i].size() == 3;
    }
  }
  constexpr std::size_t kEnoughToTell = 80;
  const bool has_three_items =
      std::ranges::any_of(cells, [&](std::string_view cell) { return std::ranges::count(cell, mark) > 1; });
  // Prices have few endings, such as 500 and 999, where lists have the same ids in every place.
  const bool has_many_endings = later_groups.size() >= kEnoughToTell / 2;
  const bool are_alike = have_three_digits && vary && 2 * later_groups.size() >= first_groups.size();
  return is_named_like_list || (combinations.size() >= kEnoughToTell &&
                                (are_alike || (has_many_endings && (have_three_digits || has_three_items))));
}

/// Summarizes the items that a column's cells would have if they were lists, to help decide whether they are.
struct ItemTraits {
  ItemTraits(ListCells cells, char delimiter) {
    ListScanner lists;
    std::set<std::string> distinct;
    for (const std::string_view cell : cells) {
      const std::vector<std::string_view>& items = lists.split(cell, delimiter);
      most = std::max(most, items.size());
      for (const std::string_view item : items) {
        const double number = parse_number(item).value_or(0);
        have_fractions |= std::isfinite(number) && number != std::floor(number);
        are_words &= std::ranges::all_of(item, is_part_of_id);
        are_numbered &= item.empty() || std::ranges::any_of(item, is_digit);
        distinct.emplace(item);
      }
    }
    recur = distinct.size() < std::set(cells.begin(), cells.end()).size();
  }

  std::size_t most = 0;  ///< The longest list has this many items.
  bool have_fractions = false;
  bool are_words = true;     ///< No item has spaces or punctuation.
  bool are_numbered = true;  ///< Each item has a digit, as "item7" does.
  bool recur = false;        ///< There are fewer distinct items than distinct cells.
};

}  // namespace

bool are_plain_lists(ListCells cells) {
  if (cells.empty()) return false;
  if (std::ranges::all_of(cells, is_bracketed) || is_frequent(cells, '|')) return true;
  // Commas and spaces also occur in names and in numbers, so only whole numbers count, three or more in some row.
  return std::ranges::any_of(std::string_view(",; "), [&](char mark) {
    const auto is_list = [&](std::string_view cell) {
      return std::ranges::count(cell, mark) >= 2 && !to_plain_number(cell, '.');
    };
    return static_cast<std::size_t>(std::ranges::count_if(cells, is_list)) * 20 >= cells.size() &&
           have_only_digits(cells, mark);
  });
}

bool are_likely_lists(ListCells cells, bool is_named_like_list) {
  const auto has_mark = [](std::string_view cell) {
    return std::ranges::any_of(cell, [](char c) { return !is_part_of_id(c) && c != '.'; });
  };
  if (!is_named_like_list && std::ranges::none_of(cells, has_mark)) return false;
  const char mark = find_delimiter(cells, kRevision);
  if (mark == kWrappedList) {
    // A colon shows an object, and a bracket after the first item shows a sparse vector.
    const auto is_other = [](std::string_view cell) {
      const std::string_view inner = unwrapped(cell).value_or(cell);
      return contains(inner, ':') || contains(inner, '[');
    };
    return is_frequent(cells, ',') && std::ranges::none_of(cells, is_other) && !ItemTraits(cells, mark).have_fractions;
  }
  if (is_named_like_list ? count_with(cells, mark) == 0 : !is_frequent(cells, mark)) return false;
  const bool vary = have_several_lengths(cells, mark);
  if (contains(kRareDelimiters, mark)) return is_named_like_list && vary && have_only_digits(cells, mark);
  const bool may_mark_numbers = mark == ',' || mark == ' ';
  if (may_mark_numbers && have_only_digits(cells, mark)) return are_lists_of_numbers(cells, mark, is_named_like_list);
  const auto is_number = [](std::string_view cell) { return to_plain_number(cell, '.') || to_plain_number(cell, ','); };
  if (may_mark_numbers && static_cast<std::size_t>(std::ranges::count_if(cells, is_number)) * 10 >= cells.size() * 9)
    return false;

  const ItemTraits items(cells, mark);
  if (items.have_fractions) return false;
  const bool are_ids = items.are_words && items.are_numbered;
  // Spaces separate the words of any text, so they need more support than other marks.
  if (mark == ' ') return is_named_like_list ? are_ids || items.recur : are_ids && vary && items.most > 2;
  return is_named_like_list || (vary && items.are_words && (are_ids || items.recur));
}

char find_delimiter(ListCells cells, int revision) {
  std::vector<std::string_view> bare(cells.begin(), cells.end());
  std::erase_if(bare, is_bracketed);
  const bool is_first_revision = revision == kFirstRevision;
  if (bare.empty()) return is_first_revision ? '|' : delimiter_in_brackets(cells);
  const auto is_wrapped = [](std::string_view cell) { return unwrapped(cell).has_value() && !contains(cell, '|'); };
  if (!is_first_revision && std::ranges::all_of(bare, is_wrapped)) return kWrappedList;

  const std::string_view usual =
      is_first_revision ? kUsualDelimiters.substr(0, kFirstRevisionDelimiters) : kUsualDelimiters;
  const auto frequent = std::find_if(usual.rbegin(), usual.rend(), [&](char mark) { return is_frequent(bare, mark); });
  if (frequent != usual.rend()) return *frequent;
  if (is_first_revision) return '|';
  const auto rare = std::find_if(kRareDelimiters.rbegin(), kRareDelimiters.rend(), [&](char mark) {
    return is_frequent(bare, mark) && count_with(bare, '|') == 0 &&
           (have_only_digits(bare, mark) || (!is_part_of_id(mark) && have_several_lengths(bare, mark)));
  });
  if (rare != kRareDelimiters.rend()) return *rare;
  // Nearly all lists have one id, so the few others must tell.
  const auto seen = std::find_if(usual.rbegin(), usual.rend(), [&](char mark) { return count_with(bare, mark) > 0; });
  return seen != usual.rend() ? *seen : '|';
}

std::size_t choose_slots(ListCells cells, char delimiter, int revision) {
  ListScanner lists(revision);
  std::vector<std::size_t> lengths;
  for (const std::string_view cell : cells) lengths.push_back(lists.split(cell, delimiter).size());
  if (revision > kFirstRevision) {
    // A module gets all rows padded to the same width, so memory would follow one long list and not the ids that are
    // there.
    constexpr std::size_t kMostPadding = 32;
    const std::size_t total = std::accumulate(lengths.begin(), lengths.end(), std::size_t{0});
    const auto filled = cells.size() - static_cast<std::size_t>(std::ranges::count(lengths, 0));
    std::erase_if(lengths, [&](std::size_t length) { return length * filled > kMostPadding * total; });
  }
  const std::size_t longest = lengths.empty() ? 0 : std::ranges::max(lengths);
  return std::clamp<std::size_t>(longest + std::min<std::size_t>(longest, 16), 8, Column::kMostSlots);
}

}  // namespace shoal
