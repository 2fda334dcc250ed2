#include "data/guesses.h"

#include <algorithm>
#include <array>
#include <cfloat>
#include <cmath>
#include <deque>
#include <functional>
#include <map>
#include <numeric>
#include <set>

#include "data/list_guesses.h"
#include "data/lists.h"
#include "data/names.h"
#include "data/spark_vectors.h"
#include "data/time_formats.h"
#include "data/times.h"
#include "shoal/error.h"

namespace shoal {
namespace {

using Cells = std::vector<std::string_view>;

constexpr std::size_t kEnoughRows = 100;

constexpr std::array kIdWords = {"id",  "ids",     "uid",      "uuid",     "guid", "key", "code",   "hash",
                                 "zip", "zipcode", "postcode", "category", "type", "sku", "userid", "itemid"};
constexpr std::array kCodeWords = {"user",      "item",   "movie",   "product", "customer", "session",  "ad",
                                   "campaign",  "site",   "app",     "device",  "store",    "shop",     "brand",
                                   "country",   "region", "state",   "city",    "channel",  "segment",  "gender",
                                   "status",    "hour",   "weekday", "month",   "pos",      "position", "advertiser",
                                   "publisher", "os",     "browser", "cat"};
constexpr std::array kListWords = {"history", "hist",   "seq",    "sequence",  "items",
                                   "tags",    "genres", "tokens", "categories"};
constexpr std::array kCountPrefixes = {"n_", "num", "count_", "total", "avg", "mean_"};
constexpr std::array kTimeWords = {"time", "timestamp", "ts", "date", "datetime", "at", "epoch"};
constexpr std::array kDateWords = {"hour", "day", "dt", "ds", "ymd", "on", "when", "created", "updated"};
constexpr std::array kPositiveWords = {"click",     "clicked",    "buy",  "bought", "purchase", "purchased",
                                       "converted", "conversion", "like", "liked",  "ja"};
constexpr std::array kWeightNames = {"sample_weight", "sample_weights", "instance_weight", "row_weight"};

template <typename Words>
bool has(const Words& words, std::string_view word) {
  return std::find(words.begin(), words.end(), word) != words.end();
}

Cells present_cells(const std::vector<std::string>& cells, const MissingValues& missing) {
  Cells present;
  for (const std::string& cell : cells) {
    if (!missing.contains(cell)) present.emplace_back(cell);
  }
  return present;
}

Cells present_cells(const ColumnSample& sample) { return present_cells(sample.cells, sample.missing); }

/// Returns the cells as they were written, because in a list what looks like a mark of thousands separates two ids.
Cells cells_of_lists(const ColumnSample& sample) {
  const bool has_marks = sample.originals != nullptr && sample.revision > kFirstRevision;
  return present_cells(has_marks ? *sample.originals : sample.cells, sample.missing);
}

template <typename Test>
bool all(const Cells& cells, const Test& test) {
  return !cells.empty() &&
         std::all_of(cells.begin(), cells.end(), [&](std::string_view cell) { return bool(test(cell)); });
}

std::size_t count_distinct(const Cells& cells) { return std::set(cells.begin(), cells.end()).size(); }

/// Returns whether a number is written as only an id would be: with leading zeros, or more digits than a double holds.
bool is_spelled_like_id(std::string_view cell) {
  constexpr std::size_t kExactDigits = 15;
  if (cell[0] == '-') cell.remove_prefix(1);
  if (!std::all_of(cell.begin(), cell.end(), is_digit)) return false;
  return cell.size() > kExactDigits || (cell.size() > 1 && cell[0] == '0');
}

/// Returns whether a cell is meant as a number, even if it has marks that Shoal does not read, as "12 %" does.
bool is_meant_as_number(std::string_view cell) {
  std::string digits(cell);
  std::erase_if(digits, [](char c) { return c == ',' || c == '%' || c == '$' || c == ' '; });
  return parse_number(digits).has_value() || parse_number(cell).has_value();
}

bool is_whole(std::string_view cell) {
  const std::optional<double> number = parse_number(cell);
  return number && *number == std::floor(*number);
}

Role plain_role(std::string_view name, const Cells& present) {
  std::size_t numbers = 0;
  bool fractions = false;
  bool id_spelling = false;
  for (const std::string_view cell : present) {
    const std::optional<double> number = parse_number(cell);
    if (number || is_meant_as_number(cell)) ++numbers;
    fractions |= number && std::isfinite(*number) && *number != std::floor(*number);
    id_spelling |= number && is_spelled_like_id(cell);
  }
  if (present.empty()) return is_numbered(name, 'I') ? Role::kDense : Role::kSparse;
  // A few words among numbers are more likely faults than categories. As dense, the column will name them.
  if (fractions && numbers * 2 > present.size()) return Role::kDense;
  if (numbers * 10 < present.size() * 9) return Role::kSparse;
  return has(kIdWords, last_word(name)) || id_spelling || is_numbered(name, 'C') ? Role::kSparse : Role::kDense;
}

/// Returns whether whole numbers look like codes: they count the rows, or they have one length of four digits or more
/// and repeat often.
bool are_codes(const Cells& present) {
  if (present.size() < kEnoughRows) return false;
  const auto value = [&](std::size_t row) { return parse_number(present[row]).value_or(0); };
  std::size_t steps = 0;
  for (std::size_t row = 1; row < present.size(); ++row) steps += value(row) == value(row - 1) + 1 ? 1 : 0;
  if (present.size() >= 5 * kEnoughRows && steps * 100 >= (present.size() - 1) * 99) return true;
  const std::size_t length = canonical_id(present[0]).size();
  return length >= 4 && all(present, [&](std::string_view cell) { return canonical_id(cell).size() == length; }) &&
         2 * count_distinct(present) <= present.size();
}

bool are_counts_of_seconds(const std::string& name, const Cells& present) {
  constexpr double kYear1990 = 6.3e8;
  constexpr double kYear2100 = 4.1e9;
  const auto is_recent = [=](std::string_view cell) {
    return parse_time(cell) > kYear1990 && parse_time(cell) < kYear2100;
  };
  return has(kTimeWords, last_word(name)) && all(present, is_recent);
}

/// Returns whether the cell has a time of day such as "13:45" and enough other digits for a date.
bool has_date_and_clock(std::string_view cell) {
  constexpr std::size_t kLongest = 60;
  const std::size_t colon = cell.find(':');
  if (cell.size() > kLongest || colon < 1 || colon == std::string_view::npos || colon + 3 > cell.size()) return false;
  const bool has_clock = is_digit(cell[colon - 1]) && is_digit(cell[colon + 1]) && cell[colon + 1] < '6' &&
                         is_digit(cell[colon + 2]) && (colon + 3 == cell.size() || !is_digit(cell[colon + 3]));
  return has_clock && cell.find(' ') != std::string_view::npos && std::ranges::count_if(cell, is_digit) >= 7;
}

bool is_named_like_list(std::string_view name) {
  const std::string word = last_word(name);
  // In "num_items", the word is not what the column holds.
  const bool is_count =
      std::ranges::any_of(kCountPrefixes, [&](const char* prefix) { return lower(name).starts_with(prefix); });
  return !is_count && (word == "ids" || word == "list" || has(kListWords, word));
}

/// Returns whether a column that would be dense has only a few words with digits, such as "- 50000." and "50000+.".
bool are_numbered_words(const Cells& present) {
  constexpr std::size_t kFew = 10;
  return present.size() >= kEnoughRows &&
         std::ranges::none_of(
             present,
             [](std::string_view cell) { return parse_number(cell) || cell.find(',') != std::string_view::npos; }) &&
         count_distinct(present) <= kFew;
}

/// Makes lists of the cells in which Spark has printed a sparse vector, and keeps their text in `lists`. Returns false
/// at a cell that is neither a list nor such a vector.
bool expand_sparse_vectors(const std::string& name, Cells& cells, std::deque<std::string>& lists) {
  // Only so many are expanded, because a short cell can stand for 100,000 numbers.
  constexpr std::size_t kMostBytes = 16 << 20;
  std::size_t bytes = 0;
  for (std::size_t row = 0; row < cells.size(); ++row) {
    if (is_bracketed(cells[row])) continue;
    try {
      cells[row] = expand_sparse_vector(name, cells[row], lists.emplace_back());
    } catch (const InputError&) {
      return false;
    }
    if (!is_bracketed(cells[row])) return false;
    bytes += cells[row].size();
    if (bytes > kMostBytes) cells.resize(row + 1);
  }
  return true;
}

bool is_negation(const std::string& word, const std::string& other) {
  return word.starts_with("no") || (word.starts_with("un") && word.ends_with(other));
}

}  // namespace

bool is_numbered(std::string_view name, char letter) {
  return name.size() > 1 && name[0] == letter && std::all_of(name.begin() + 1, name.end(), is_digit);
}

std::optional<std::size_t> guess_vector(const ColumnSample& sample, GuessLevel guesses) {
  Cells present = present_cells(sample);
  std::deque<std::string> expanded;
  if (sample.revision > kFirstRevision && !expand_sparse_vectors(sample.name, present, expanded)) return std::nullopt;
  if (!all(present, is_bracketed) || (guesses == GuessLevel::kPlain && !sample.is_list)) return std::nullopt;
  ListScanner lists(sample.revision);
  const std::size_t size = lists.split(present[0], ',').size();
  bool has_fractions = false;
  for (const std::string_view cell : present) {
    const Cells& items = lists.split(cell, ',');
    // Quotes are around text, and around the empty text that stands for null.
    const auto nulls = std::count(items.begin(), items.end(), "");
    if (items.size() != size ||
        std::count(cell.begin(), cell.end(), '"') + std::count(cell.begin(), cell.end(), '\'') != 2 * nulls ||
        !all(items, [&](std::string_view item) { return sample.missing.contains(item) || parse_number(item); }))
      return std::nullopt;
    has_fractions |=
        !all(items, [&](std::string_view item) { return sample.missing.contains(item) || is_whole(item); });
  }
  const std::string word = last_word(sample.name);
  const bool holds_ids = guesses == GuessLevel::kFull && !has_fractions && sample.known_role != Role::kDense &&
                         (has(kIdWords, word) || has(kListWords, word));
  return holds_ids ? std::nullopt : std::optional(size);
}

Role guess_role(const ColumnSample& sample, GuessLevel guesses) {
  if (sample.is_list) return Role::kMulti;
  const Cells present = present_cells(sample);
  const Role plain = sample.known_role.value_or(plain_role(sample.name, present));
  if (guesses == GuessLevel::kPlain || (plain != Role::kDense && plain != Role::kSparse)) return plain;
  if (has(kWeightNames, lower(sample.name))) return Role::kWeight;
  if (sample.known_role == Role::kDense) return plain;
  const bool is_first_revision = sample.revision == kFirstRevision;
  // Dates that can be read in two ways stay ids.
  if (const std::size_t formats = guess_time_formats(sample, false).size(); formats > 0)
    return formats == 1 ? Role::kTime : Role::kSparse;
  if (all(present, parse_date) || are_counts_of_seconds(sample.name, present)) return Role::kTime;
  if (are_plain_lists(present)) return Role::kMulti;
  if (!is_first_revision && are_likely_lists(cells_of_lists(sample), is_named_like_list(sample.name)))
    return Role::kMulti;
  if (!is_first_revision && plain == Role::kDense && are_numbered_words(present)) return Role::kSparse;
  // In "clicks_per_user" or "user_count", the word is not what the column holds.
  const bool is_named_like_code =
      has(kCodeWords, last_word(sample.name)) && lower(sample.name).find("per") == std::string::npos;
  return all(present, is_whole) && (is_named_like_code || are_codes(present)) ? Role::kSparse : plain;
}

void infer_list_layout(const ColumnSample& sample, Column& column) {
  const Cells present = cells_of_lists(sample);
  column.delimiter = find_delimiter(present, sample.revision);
  column.slots = choose_slots(present, column.delimiter, sample.revision);
}

std::vector<std::string> guess_time_formats(const ColumnSample& sample, bool is_time) {
  if (sample.revision == kFirstRevision || sample.is_list) return {};
  const Cells present = present_cells(sample);
  std::vector<std::string> formats = find_time_formats(present);
  if (formats.empty() || formats[0].empty() || is_time) return formats;
  const std::string word = last_word(sample.name);
  const std::string name = lower(sample.name);
  if (has(kTimeWords, word) || has(kDateWords, word) || name.starts_with("date") || name.starts_with("time"))
    return formats;

  const std::string& format = formats[0];
  bool is_sure = true;
  if (std::ranges::any_of(present, [](std::string_view cell) { return parse_number(cell).has_value(); })) {
    // Many long numbers are not all valid hours by chance.
    constexpr std::size_t kEnoughHours = 24;
    is_sure = format.starts_with("%Y%m%d%H") && !has(kIdWords, word) && count_distinct(present) >= kEnoughHours &&
              all(present, [&](std::string_view cell) { return parse_formatted(cell, format); });
  } else if (format.find("%y") != std::string::npos && format.find_first_of("/b") == std::string::npos) {
    // "1.2.10" is more likely a version.
    is_sure = !has(kIdWords, word) && name.find("ver") == std::string::npos &&
              all(present, [](std::string_view cell) { return cell.size() >= std::string_view("01.02.10").size(); });
  }
  return is_sure ? formats : std::vector<std::string>();
}

bool has_shortened_lists(const ColumnSample& sample) {
  return !sample.is_list && std::ranges::any_of(sample.cells, [](std::string_view cell) {
    return cell.find('[') != std::string_view::npos &&
           (cell.find(" ... ") != std::string_view::npos || cell.find(" ..., ") != std::string_view::npos);
  });
}

bool rounds_to_one_value(const ColumnSample& sample) {
  std::optional<double> first;
  bool differ = false;
  for (const std::string& cell : sample.cells) {
    const std::optional<double> value = sample.missing.contains(cell) ? std::nullopt : parse_number(cell);
    if (!value || !(std::abs(*value) <= FLT_MAX)) continue;
    first = first.value_or(*value);
    if (static_cast<float>(*value) != static_cast<float>(*first)) return false;
    differ |= *value != *first;
  }
  return differ;
}

bool look_like_dates(const ColumnSample& sample) {
  return all(present_cells(sample), [](std::string_view cell) {
    if (has_date_and_clock(cell)) return true;
    const std::string_view date = cell.substr(0, cell.find_first_of(" T"));
    const std::size_t last = date.find_last_of("/.-");
    return last >= 3 && last <= 5 && date.size() == last + 5 && std::count(date.begin(), date.end(), date[last]) == 2 &&
           std::count_if(date.begin(), date.end(), is_digit) + 2 == std::ssize(date);
  });
}

bool looks_unique(const ColumnSample& sample) {
  return sample.cells.size() >= kEnoughRows && count_distinct(present_cells(sample)) == sample.cells.size();
}

bool looks_like_short_period(const ColumnSample& sample, const std::string& time_format) {
  constexpr double kSecondsOfDay = 86'400;
  if (sample.cells.size() < kEnoughRows) return false;
  std::map<double, std::size_t> days;
  for (const std::string_view cell : present_cells(sample)) {
    if (const std::optional<double> time = parse_time(cell, time_format)) ++days[std::floor(*time / kSecondsOfDay)];
  }
  // A few wrong clocks add many days, so up to a quarter of the times may lie outside the seven busiest ones.
  std::vector<std::size_t> counts(days.size());
  std::ranges::transform(days, counts.begin(), [](const auto& day) { return day.second; });
  std::ranges::sort(counts, std::greater());
  return counts.size() <= 7 ||
         4 * std::reduce(counts.begin() + 7, counts.end()) < std::reduce(counts.begin(), counts.end());
}

std::vector<std::string> guess_classes(const ColumnSample& labels) {
  std::map<std::string, std::size_t> counts;
  const Cells present = present_cells(labels);
  for (const std::string_view cell : present) ++counts[lower(canonical_id(bare_word(cell)))];
  std::vector<std::pair<std::string, std::size_t>> words(counts.begin(), counts.end());
  std::stable_sort(words.begin(), words.end(), [](const auto& a, const auto& b) { return a.second > b.second; });
  // A few others are faults, which reading will name.
  if (words.size() < 2 || (words[0].second + words[1].second) * 100 < present.size() * 99) return {};
  std::vector<std::string> classes = {std::min(words[0].first, words[1].first),
                                      std::max(words[0].first, words[1].first)};
  if (parse_label(classes[0]) || parse_label(classes[1]) || parse_number(classes[0]) || parse_number(classes[1]))
    return {};
  const auto outranks = [](const std::string& word, const std::string& other) {
    return has(kPositiveWords, word) || is_negation(other, word);
  };
  if (outranks(classes[0], classes[1]) && !outranks(classes[1], classes[0])) std::swap(classes[0], classes[1]);
  return classes;
}

}  // namespace shoal
