#include "files/libsvm.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "data/names.h"

namespace shoal {
namespace {

constexpr const char* kBag = "features";

struct Entry {
  std::string_view index;
  std::string_view value;
};

/// Returns the label, which is empty if the line starts with an entry.
std::string_view split_line(std::string_view line, std::vector<Entry>& entries) {
  constexpr std::string_view kSpaces = " \t";
  entries.clear();
  std::string_view label;
  line = line.substr(0, line.find('#'));
  for (std::size_t at = 0; at < line.size();) {
    const std::string_view word = line.substr(at, line.find_first_of(kSpaces, at) - at);
    const std::size_t colon = word.rfind(':');
    if (colon == std::string_view::npos && at == 0) {
      label = word;
    } else if (colon == std::string_view::npos || colon == 0 || !parse_number(word.substr(colon + 1))) {
      throw CellError(fmt::format("{} is not an entry such as 12:0.5.", in_quotes(word)));
    } else if (!word.starts_with("qid:")) {
      entries.push_back({word.substr(0, colon), word.substr(colon + 1)});
    }
    at = line.find_first_not_of(kSpaces, at + word.size());
  }
  return label;
}

class EntryRecords final : public LineRecords {
 public:
  /// Without a number of `fields`, the entries are one bag.
  explicit EntryRecords(std::optional<std::size_t> fields) : fields_(fields) {}

  std::size_t count() { return split_line(text_, entries_), entries_.size(); }

  std::span<const std::string_view> cells() override {
    cells_.assign(1, split_line(text_, entries_));
    if (!fields_) {
      cells_.push_back(bag());
    } else if (entries_.size() != *fields_) {
      throw CellError(
          fmt::format("the row's number of entries is {}, but the training data began with {} in each. If it "
                      "varies, train with --format libsvm-bag.",
                      entries_.size(), *fields_));
    }
    for (std::size_t i = 0; i < fields_.value_or(0); ++i)
      cells_.insert(cells_.end(), {entries_[i].index, entries_[i].value});
    return cells_;
  }

 private:
  /// A value other than 1 becomes part of the id, rounded down to a power of two. An entry of 0 is none.
  std::string_view bag() {
    bag_.assign(1, '[');
    for (const auto& [index, text] : entries_) {
      const double value = parse_number(text).value_or(0);
      if (value == 1) add_to_list(bag_, index, true);
      if (value != 1 && value != 0)
        add_to_list(
            bag_, fmt::format("{}:{}", index, std::copysign(std::exp2(std::floor(std::log2(std::abs(value)))), value)),
            true);
    }
    return bag_ += ']';
  }

  std::optional<std::size_t> fields_;
  std::vector<Entry> entries_;
  std::vector<std::string_view> cells_;
  std::string bag_;
};

/// Calls `use` for the first rows that are not bad. Throws if all are.
template <typename Use>
void for_first_rows(const TextFile& file, std::optional<std::size_t> fields, const Use& use) {
  TextChunk chunk = first_chunk(file, cut_at_line);
  EntryRecords records(fields);
  records.reset(chunk);
  std::string first_fault;
  std::size_t rows = 0;
  while (rows < Sample::kMostRows && records.next()) {
    try {
      use(records);
      ++rows;
    } catch (const CellError& error) {
      if (first_fault.empty()) first_fault = fmt::format("{}:{}: {}", file.name(), records.line(), error.what());
    }
  }
  if (rows == 0 && !first_fault.empty()) throw InputError(first_fault);
}

std::optional<std::size_t> count_fields(const TextFile& file, const Hints& hints) {
  const NameIndex expected(hints.expected_names);
  if (hints.options.format == "libsvm-bag" || (hints.plan != nullptr && expected.find(kBag))) return std::nullopt;
  std::size_t trained = 0;
  while (hints.plan != nullptr && expected.find(fmt::format("field{}", trained + 1))) ++trained;
  if (trained > 0) return trained;
  std::vector<std::size_t> counts;
  for_first_rows(file, std::nullopt, [&](EntryRecords& records) { counts.push_back(records.count()); });
  const bool are_alike = std::adjacent_find(counts.begin(), counts.end(), std::not_equal_to()) == counts.end();
  if (!are_alike || counts.empty() || counts[0] == 0) return std::nullopt;
  if (2 * counts[0] >= kMostColumns)
    throw InputError(fmt::format("{}: there are over {}.", file.name(), counted(kMostColumns, "column")));
  return counts[0];
}

class Libsvm final : public TextFormat {
 public:
  Libsvm(const TextFile& file, const Hints& hints) : fields_(count_fields(file, hints)) {
    sample = {.origin = file.name(), .names = {"label"}, .known_roles = {{0, Role::kLabel}}};
    for (std::size_t i = 1; i <= fields_.value_or(0); ++i)
      sample.names.insert(sample.names.end(), {fmt::format("field{}", i), fmt::format("value{}", i)});
    if (!fields_) sample.names.emplace_back(kBag);
    sample.cells.resize(sample.names.size());
    for_first_rows(file, fields_, [&](EntryRecords& records) {
      const std::span<const std::string_view> cells = records.cells();
      for (std::size_t i = 0; i < cells.size(); ++i) sample.cells[i].emplace_back(cells[i]);
    });
    if (!fields_) sample.lists = {1};
    for (std::size_t value = 2; value < sample.names.size(); value += 2) {
      const auto is_one = [](const std::string& cell) { return parse_number(cell) == 1; };
      sample.known_roles[value - 1] = Role::kSparse;
      sample.known_roles[value] =
          std::all_of(sample.cells[value].begin(), sample.cells[value].end(), is_one) ? Role::kIgnored : Role::kDense;
    }
    if (sample.rows() == 0) sample = {};
  }

  std::unique_ptr<Records> make_records() const override { return std::make_unique<EntryRecords>(fields_); }

 private:
  std::optional<std::size_t> fields_;
};

}  // namespace

bool looks_like_libsvm(std::string_view start) {
  constexpr int kLines = 20;
  std::vector<Entry> entries;
  int fitting = 0;
  int lines = 0;
  for (std::size_t end = 0; lines < kLines && (end = start.find('\n')) != std::string_view::npos;
       start.remove_prefix(end + 1)) {
    const std::string_view line = trim(start.substr(0, end));
    if (line.empty() || is_comment(line)) continue;
    ++lines;
    try {
      const std::string_view label = split_line(line, entries);
      const auto has_index = [](const Entry& entry) {
        return entry.index.find_first_not_of("0123456789:") == std::string_view::npos;
      };
      if (!(label.empty() || parse_number(label)) || !std::all_of(entries.begin(), entries.end(), has_index))
        throw CellError("");
      fitting += entries.size() > (label.empty() ? 1 : 0) ? 1 : 0;
    } catch (const CellError&) {
      // That is how a header looks.
      if (lines == 1) return false;
    }
  }
  return 2 * fitting > lines;
}

std::unique_ptr<TextFormat> libsvm_format(const TextFile& file, const Hints& hints) {
  return std::make_unique<Libsvm>(file, hints);
}

}  // namespace shoal
