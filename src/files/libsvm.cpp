#include "files/libsvm.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/messages.h"
#include "data/names.h"
#include "files/entries.h"
#include "files/keyed_format.h"

namespace shoal {
namespace {

constexpr const char* kBag = "features";

/// Parses each line of a chunk of libsvm into a label and either an id and a value for each position, or one list of
/// ids.
class LibsvmReader final : public LineReader {
 public:
  /// Without a number of `fields`, the entries are one bag.
  explicit LibsvmReader(std::optional<std::size_t> fields, bool with_query = false)
      : fields_(fields), with_query_(with_query) {}

  std::size_t count() {
    line_.read(text_);
    line_.check_single_label();
    return line_.entries.size();
  }

  std::span<const std::string_view> cells() override {
    const std::size_t entries = count();
    cells_.assign(1, line_.label);
    if (!fields_) {
      cells_.push_back(bag());
    } else if (entries != *fields_) {
      throw CellError(
          format_message("the row's number of entries is {}, but the training data began with {} in each. If it "
                         "varies, train with {--format} libsvm-bag.",
                         entries, *fields_));
    }
    for (std::size_t i = 0; i < fields_.value_or(0); ++i)
      cells_.insert(cells_.end(), {line_.entries[i].index, line_.entries[i].value});
    if (with_query_) cells_.push_back(line_.query);
    return cells_;
  }

 private:
  std::string_view bag() {
    bag_.assign(1, '[');
    for (const auto& [index, value] : line_.entries) add_to_bag(bag_, index, parse_number(value).value_or(0));
    return bag_ += ']';
  }

  std::optional<std::size_t> fields_;
  bool with_query_;
  EntryLine line_;
  std::vector<std::string_view> cells_;
  std::string bag_;
};

/// Calls `use` for the first rows that are not bad. Throws if all are.
template <typename Use>
void for_first_rows(const TextFile& file, std::optional<std::size_t> fields, const Use& use) {
  TextChunk chunk = first_chunk(file, cut_at_line);
  LibsvmReader records(fields);
  records.reset(chunk);
  Message first_fault;
  std::size_t rows = 0;
  while (rows < Sample::kMostRows && records.next()) {
    try {
      use(records);
      ++rows;
    } catch (const CellError& error) {
      if (first_fault.empty()) first_fault = format_message("{}:{}: {}", file.name(), records.line(), error.message());
    }
  }
  if (rows == 0 && !first_fault.empty()) throw InputError(first_fault);
}

std::size_t count_words(std::string_view line) {
  return 1 + static_cast<std::size_t>(std::ranges::count_if(line, [](char c) { return c == ' ' || c == '\t'; }));
}

/// A header has as many words as a row, or as many cells. Any other first line is a title.
bool is_title_above(std::string_view first, std::string_view row) {
  const auto splits_alike = [&](char separator) {
    const std::ptrdiff_t count = std::ranges::count(row, separator);
    return count > 0 && count == std::ranges::count(first, separator);
  };
  return count_words(first) != count_words(row) && !splits_alike('\t') && !splits_alike(',');
}

/// Returns whether each entry ends in two digits, perhaps with a fraction, as "13:45" and "13:45:05.5" do.
bool could_be_times(const EntryLine& line) {
  return std::ranges::all_of(line.entries, [](const EntryLine::Entry& entry) {
    const std::string_view whole = entry.value.substr(0, entry.value.find('.'));
    return whole.size() == 2 && std::ranges::all_of(whole, is_digit);
  });
}

/// Returns whether the line starts with several labels, and is not a row of CSV whose last cell is like "42 13:45" or
/// "42 3:1".
bool is_multi_label(const EntryLine& line, bool has_even_commas) {
  if (!is_label_list(line.label) || could_be_times(line)) return false;
  return !has_even_commas || line.entries.size() > 1 || line.entries[0].index.find(':') != std::string_view::npos;
}

/// Returns whether the layout of a model's columns, or of an earlier file's, decides over what this file's first rows
/// suggest.
bool follows_expected_names(const FormatHints& hints) {
  return hints.plan != nullptr || hints.revision > kFirstRevision;
}

std::optional<std::size_t> count_fields(const TextFile& file, const FormatHints& hints) {
  if (is_bag(hints)) return std::nullopt;
  const NameIndex expected(hints.expected_names);
  std::size_t trained = 0;
  while (follows_expected_names(hints) && expected.find(fmt::format("field{}", trained + 1))) ++trained;
  if (trained > 0) return trained;
  std::vector<std::size_t> counts;
  for_first_rows(file, std::nullopt, [&](LibsvmReader& records) { counts.push_back(records.count()); });
  const bool are_alike = std::adjacent_find(counts.begin(), counts.end(), std::not_equal_to()) == counts.end();
  if (!are_alike || counts.empty() || counts[0] == 0) return std::nullopt;
  if (2 * counts[0] >= kMostColumns) throw_too_many_columns(file.name());
  return counts[0];
}

/// The layout of a libsvm or libfm file, whose entries are either columns by position or one list of ids.
class LibsvmFormat final : public TextFormat {
 public:
  LibsvmFormat(const TextFile& file, const FormatHints& hints)
      : options_(hints.options), fields_(count_fields(file, hints)), with_query_(wants_query(hints)) {
    sample = {.origin = file.name(), .names = {"label"}, .known_roles = {{0, Role::kLabel}}};
    for (std::size_t i = 1; i <= fields_.value_or(0); ++i)
      sample.names.insert(sample.names.end(), {fmt::format("field{}", i), fmt::format("value{}", i)});
    if (!fields_) sample.names.emplace_back(kBag);
    sample.cells.resize(sample.names.size());
    for_first_rows(file, fields_, [&](LibsvmReader& records) {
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
    if (with_query_) {
      sample.names.emplace_back("qid");
      sample.cells.emplace_back();
    }
    if (sample.rows() == 0) sample = {};
  }

  std::unique_ptr<RecordReader> make_reader() const override {
    return std::make_unique<LibsvmReader>(fields_, with_query_);
  }
  void add_notices(FileNotices& notices) const override {
    warn_of_unused_names(options_, "libsvm", sample.origin, notices);
  }

 private:
  const TextOptions& options_;
  std::optional<std::size_t> fields_;
  bool with_query_;
};

}  // namespace

bool looks_like_libsvm(std::string_view start, const FormatHints& hints) {
  const bool is_revised = hints.revision > kFirstRevision;
  // A lone entry without a label could be a time of day, unless the model was trained on such entries.
  const auto is_own_column = [](const std::string& name) {
    return name == kBag || (name.starts_with("field") && is_digit(name.back()));
  };
  const bool is_expected = is_revised && std::ranges::any_of(hints.expected_names, is_own_column);
  const auto has_index = [](const EntryLine::Entry& entry) {
    return entry.index.find_first_not_of("0123456789:") == std::string_view::npos;
  };
  const std::vector<std::string_view> lines = first_lines_of(start);
  const bool has_even_commas = std::ranges::all_of(
      lines, [&](std::string_view text) { return std::ranges::count(text, ',') == std::ranges::count(lines[0], ','); });
  EntryLine line;
  std::size_t fitting = 0;
  bool has_title = false;
  for (const std::string_view& text : lines) {
    try {
      line.read(text);
      if (has_title && could_be_times(line)) continue;
      // A list of labels counts too, so that the refusal names the format.
      const bool has_label =
          parse_number(line.label) || (is_revised && !has_title && is_multi_label(line, has_even_commas));
      if (!(line.label.empty() || has_label) || !std::ranges::all_of(line.entries, has_index)) throw CellError("");
      fitting += line.entries.size() > (has_label || is_expected ? 0 : 1) ? 1 : 0;
    } catch (const CellError&) {
      if (&text != lines.data()) continue;
      // Reading will name the title as a bad row.
      has_title = is_revised && lines.size() > 2 && is_title_above(text, lines[1]);
      if (!has_title) return false;
    }
  }
  return 2 * fitting > lines.size();
}

bool is_bag(const FormatHints& hints) {
  return hints.options.format == "libsvm-bag" ||
         (follows_expected_names(hints) && NameIndex(hints.expected_names).find(kBag));
}

std::unique_ptr<TextFormat> libsvm_format(const TextFile& file, const FormatHints& hints) {
  return std::make_unique<LibsvmFormat>(file, hints);
}

}  // namespace shoal
