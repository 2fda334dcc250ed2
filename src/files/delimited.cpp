#include "files/delimited.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/messages.h"
#include "data/localized_numbers.h"
#include "data/names.h"
#include "files/header.h"
#include "files/record_scanner.h"
#include "files/separator.h"

namespace shoal {
namespace {

/// The number and the cells of one of the first lines of a delimited file.
struct Line {
  std::size_t filled() const {
    return cells.size() - static_cast<std::size_t>(std::count(cells.begin(), cells.end(), ""));
  }

  std::uint64_t number;
  std::vector<std::string> cells;  ///< The cells are trimmed.
};

bool is_empty_row(std::span<const std::string_view> cells) {
  return std::all_of(cells.begin(), cells.end(), [](std::string_view cell) { return trim(cell).empty(); });
}

/// The layout of a CSV file or its like: the separator, any title, the header and the decimal mark, as the first lines
/// show them.
class DelimitedFormat final : public TextFormat {
 public:
  DelimitedFormat(const TextFile& file, const FormatHints& hints)
      : hints_(hints),
        separator_(hints.options.separator ? *hints.options.separator
                                           : guess_separator(file.start(), hints.expected_names)) {
    sample.origin = file.name();
    std::vector<Line> lines = first_lines(file);
    if (lines.empty()) return;
    titles_ = hints.options.skip_lines ? 0 : count_titles(lines);
    lines.erase(lines.begin(), lines.begin() + static_cast<std::ptrdiff_t>(titles_));
    first_line = lines[0].number;
    width_ = lines[0].cells.size();
    note_trailing_separators(lines);

    sample.cells = table_of(lines);
    name_columns(fmt::format("{}:{}", file.name(), first_line));
    if (has_header_ && is_all_words(lines[0])) header_ = lines[0].cells;
    if (sample.rows() == 0 && lines.size() > 1 && lines[1].filled() > 0 && lines[1].cells != header_)
      throw InputError(
          format_message("{}:{}: {}", file.name(), lines[1].number, describe_width(lines[1].cells.size())));
    decimal = hints.options.decimal ? *hints.options.decimal
                                    : find_decimal_mark(sample, hints.plan != nullptr ? &hints.plan->schema : nullptr);
    // Where the comma marks decimals, it seldom separates the cells.
    if (decimal == 0 && separator_ != ',' && hints.plan != nullptr) ambiguous_points_ = find_ambiguous_points(sample);
    normalize_numbers(sample, decimal);
    skips_empty_rows_ = width_ > 1 && has_labels();
  }

  std::unique_ptr<RecordReader> make_reader() const override { return std::make_unique<RowReader>(*this); }
  std::size_t cut(std::string_view text) const override { return whole_records(text, separator_); }

  void add_notices(FileNotices& notices) const override {
    if (ambiguous_points_) {
      notices.add(Severity::kWarning, sample.origin,
                  format_message(R"(the points in column {} are read as decimal points, but could mark thousands. )"
                                 R"(Set {--decimal} to "," if they do, or else to ".".)",
                                 in_quotes(sample.names[*ambiguous_points_])));
    }
    if (titles_ == 0) return;
    notices.add(Severity::kInfo, sample.origin, fmt::format("the table starts at line {}, under a title.", first_line));
  }

 private:
  /// Splits a chunk of a delimited file into rows, and skips headers and blank lines.
  class RowReader final : public RecordReader {
   public:
    explicit RowReader(const DelimitedFormat& format) : format_(format) {}

    void reset(TextChunk& chunk) override { scanner_.reset(chunk.text, format_.separator_, chunk.first_line); }

    bool next() override {
      while (scanner_.next()) {
        if (scanner_.line() >= format_.first_line + (format_.has_header_ ? 1 : 0) && is_row()) return true;
      }
      return false;
    }

    std::span<const std::string_view> cells() override {
      const std::span<const std::string_view> cells = scanner_.cells();
      const std::size_t width = format_.width_;
      if (cells.size() == width) return cells;
      if (format_.has_trailing_separators_ && cells.size() == width + 1 && trim(cells.back()).empty())
        return cells.first(width);
      if (is_code_fence(trim(cells[0]))) throw CellError(std::string(kCodeFenceMessage));
      throw CellError(format_.describe_width(scanner_.width()));
    }

    std::uint64_t line() const override { return scanner_.line(); }

   private:
    bool is_row() const {
      // In a file of one column, a blank line is a row with an empty cell.
      if (format_.width_ == 1) return true;
      const std::span<const std::string_view> cells = scanner_.cells();
      if (is_empty_row(cells)) return !format_.skips_empty_rows_ && cells.size() > 1;
      // Files that were joined have their header again. `trim` is always inlined, which fails by pointer under TSan.
      return !std::ranges::equal(cells, format_.header_, {}, [](std::string_view cell) { return trim(cell); });
    }

    const DelimitedFormat& format_;
    RecordScanner scanner_;
  };

  /// Names the columns, and takes any header out of the sample. `place` names the first line for messages.
  void name_columns(const std::string& place) {
    const TextOptions& options = hints_.options;
    if (options.names.empty()) {
      has_header_ = has_header(sample.cells).value_or(hints_.plan == nullptr || hints_.plan->schema.named);
      sample.named = has_header_;
      sample.names = has_header_ ? take_header(sample.cells, place) : names_by_position(sample.cells);
    } else if (!options.header && starts_with_names(sample.cells, options.names, place)) {
      has_header_ = true;
      sample.names = take_header(sample.cells, place);
    } else {
      has_header_ = options.header.value_or(false);
      for (auto& cells : sample.cells) cells.erase(cells.begin(), cells.begin() + (has_header_ ? 1 : 0));
      sample.names = fitted_names(sample.cells, hints_, place);
    }
  }

  /// Returns the file's first lines, from the first that is not blank.
  std::vector<Line> first_lines(const TextFile& file) const {
    constexpr std::size_t kRowsForHeader = 100;
    const bool may_have_marks = file.start().find(separator_ == ',' ? '"' : ',') != std::string_view::npos;
    const std::size_t most = hints_.plan == nullptr || may_have_marks ? Sample::kMostRows : kRowsForHeader;
    TextChunk chunk = first_chunk(file, [&](std::string_view text) { return cut(text); });
    RecordScanner scanner;
    scanner.reset(chunk.text, separator_, chunk.first_line);
    std::vector<Line> lines;
    try {
      for (std::size_t cells = 0; lines.size() <= most && cells < Sample::kMostCells && scanner.next();) {
        if (scanner.cells().size() > kMostColumns)
          throw CellError(fmt::format("there are over {}.", counted(kMostColumns, "column")));
        if (scanner.is_blank() && (lines.empty() || lines.back().cells.size() > 1)) continue;
        Line& line = lines.emplace_back(Line{scanner.line(), {}});
        for (const std::string_view cell : scanner.cells()) line.cells.push_back(sampled_cell(cell));
        cells += line.cells.size();
      }
    } catch (const CellError& error) {
      throw InputError(format_message("{}:{}: {}", file.name(), scanner.line(), error.message()));
    }
    return lines;
  }

  /// Counts the lines of title above the table. A title is words, in few cells. A spreadsheet fills its line up with
  /// empty cells, and so may a row, which is why such lines count only above a header.
  std::size_t count_titles(const std::vector<Line>& lines) const {
    constexpr std::size_t kLinesToTell = 50;
    std::vector<std::size_t> widths;
    for (std::size_t i = 0; i < std::min(lines.size(), kLinesToTell); ++i) {
      if (lines[i].filled() > 0) widths.push_back(lines[i].cells.size());
    }
    const auto count = [&](std::size_t width) { return std::count(widths.begin(), widths.end(), width); };
    const std::size_t width =
        !widths.empty() && count(widths.back()) > 1 && usual_width(widths) == 1 ? widths.back() : usual_width(widths);
    const NameIndex expected(hints_.expected_names);
    const auto is_title = [&](const Line& line) {
      const std::string& first = line.cells[0];
      if (line.filled() == 0 || (first.starts_with('#') && line.cells.size() != width)) return true;
      return !first.empty() && !parse_number(first) && !parse_label(first) && !expected.find(first) &&
             (2 * line.filled() <= width || (line.filled() == 2 && line.cells.size() < width));
    };
    const auto table = std::find_if_not(lines.begin(), lines.end(), is_title);
    if (width < 2 || table == lines.begin() || table == lines.end() || table->cells.size() != width) return 0;
    const bool could_be_rows =
        std::any_of(lines.begin(), table, [&](const Line& line) { return line.cells.size() == width; });
    if (could_be_rows && has_header(table_of({table, lines.end()})) != true) return 0;
    return static_cast<std::size_t>(table - lines.begin());
  }

  /// Returns the cells, by column, of the lines that are as wide as the first.
  static CellTable table_of(std::span<const Line> lines) {
    const std::vector<std::string>& first = lines[0].cells;
    CellTable table(first.size());
    for (const Line& line : lines) {
      const bool is_no_row = line.filled() == 0 || (line.cells == first && is_all_words(line));
      if (line.cells.size() != first.size() || (is_no_row && first.size() > 1 && &line != lines.data())) continue;
      for (std::size_t i = 0; i < table.size(); ++i) table[i].push_back(line.cells[i]);
    }
    return table;
  }

  static bool is_all_words(const Line& line) {
    return std::none_of(line.cells.begin(), line.cells.end(),
                        [](const std::string& cell) { return parse_number(cell) || parse_label(cell); });
  }

  void note_trailing_separators(std::vector<Line>& lines) {
    has_trailing_separators_ = lines.size() > 2 && std::all_of(lines.begin() + 1, lines.end(), [&](const Line& line) {
                                 return line.cells.size() == width_ + 1 && line.cells.back().empty();
                               });
    for (Line& line : lines) {
      if (has_trailing_separators_) line.cells.resize(width_);
    }
  }

  std::optional<bool> has_header(const CellTable& table) const {
    if (hints_.options.header) return hints_.options.header;
    const std::optional<bool> shown = shows_header(table, hints_.expected_names);
    // A line of whole numbers with spaces between them is a list of ids, not a name.
    const bool is_list = table.size() == 1 && table[0][0].find_first_not_of("0123456789 ") == std::string::npos;
    return !shown && is_list && !table[0][0].empty() && hints_.revision > kFirstRevision ? false : shown;
  }

  /// Returns whether the rows have labels. Without labels, a row of empty cells is one to predict like any other.
  bool has_labels() const {
    const ReadPlan* plan = hints_.plan;
    if (plan == nullptr || plan->with_label) return true;
    const std::vector<std::string> label = plan->schema.names(Role::kLabel);
    const std::optional<std::size_t> column = label.empty() ? std::nullopt : NameIndex(sample.names).find(label[0]);
    if (!column || (!sample.named && width_ != plan->schema.columns.size())) return false;
    return sample.rows() > 0 && std::count(sample.cells[*column].begin(), sample.cells[*column].end(), "") == 0;
  }

  Message describe_width(std::size_t cells) const {
    return format_message(
        "the row has {}, but line {} has {}. Cells are separated by {}. If that is wrong, see {--separator} and "
        "{--skip-lines}.",
        counted(cells, "cell"), first_line, width_, in_quotes({&separator_, 1}));
  }

  FormatHints hints_;
  char separator_;
  std::size_t width_ = 0;
  std::size_t titles_ = 0;
  std::vector<std::string> header_;
  std::optional<std::size_t> ambiguous_points_;
  bool has_header_ = false;
  bool has_trailing_separators_ = false;
  bool skips_empty_rows_ = true;
};

}  // namespace

std::unique_ptr<TextFormat> delimited_format(const TextFile& file, const FormatHints& hints) {
  return std::make_unique<DelimitedFormat>(file, hints);
}

}  // namespace shoal
