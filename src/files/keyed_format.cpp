#include "files/keyed_format.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/messages.h"
#include "data/names.h"

namespace shoal {
namespace {

/// Reads each line of a chunk as one cell, for a first look at rows whose columns are not yet known.
class PlainLines final : public LineReader {
 public:
  std::string_view text() const { return text_; }
  std::span<const std::string_view> cells() override { return {&text_, 1}; }
};

constexpr std::size_t kMostShownNames = 20;

/// Adds `name` if it is among the least, of which it keeps one more than are shown. It returns whether it did.
bool keep_if_least(std::set<std::string, std::less<>>& names, std::string_view name) {
  const bool is_full = names.size() > kMostShownNames;
  if ((is_full && name >= *names.rbegin()) || names.contains(name)) return false;
  if (is_full) names.erase(std::prev(names.end()));
  names.emplace(name);
  return true;
}

}  // namespace

void throw_too_many_columns(std::string_view origin) {
  throw InputError(fmt::format("{}: there are over {}.", origin, counted(kMostColumns, "column")));
}

void UnknownNames::Local::add(std::string_view name) {
  constexpr std::size_t kLongestName = 200;
  name = name.substr(0, kLongestName);
  if (shared_ == nullptr || !keep_if_least(names_, name)) return;
  const std::scoped_lock lock(shared_->mutex_);
  keep_if_least(shared_->names_, name);
}

void UnknownNames::Local::add_spelling(std::string_view key, const std::string& column) {
  if (shared_ == nullptr || (least_spelling_ && key >= *least_spelling_)) return;
  least_spelling_ = key;
  const std::scoped_lock lock(shared_->mutex_);
  auto& spellings = shared_->spellings_;
  spellings.emplace(key, column);
  // One example is enough.
  spellings.erase(std::next(spellings.begin()), spellings.end());
}

std::vector<Message> UnknownNames::warnings(std::string_view origin) const {
  const std::scoped_lock lock(mutex_);
  std::vector<Message> warnings;
  if (!names_.empty()) {
    std::vector<std::string> shown_names(names_.begin(), names_.end());
    if (shown_names.size() > kMostShownNames) shown_names.back() = "and more";
    warnings.push_back(
        format_message("{}: left out {}, which the first rows of the training data do not have. To learn from such a "
                       "column, train with it in {--names}, and give its role with a flag such as {--dense}.",
                       origin, listed(shown_names)));
  }
  for (const auto& [key, column] : spellings_) {
    warnings.push_back(
        format_message("{}: keys that differ only in letter case, such as {} and {}, are read as one column. To keep "
                       "them apart, train with both in {--names}.",
                       origin, in_quotes(column), in_quotes(key)));
  }
  return warnings;
}

TextChunk survey_columns(TextFile& file, const FormatHints& hints,
                         const std::function<std::size_t(std::string_view)>& survey) {
  constexpr std::size_t kEnoughBytes = 4 << 20;
  Message first_fault;
  std::size_t rows = 0;
  std::size_t columns = 0;
  std::size_t rows_at_last_new = 0;
  for (std::uint64_t surveyed_lines = 0;;) {
    TextChunk text = first_chunk(file, cut_at_line);
    PlainLines lines;
    for (lines.reset(text); lines.next();) {
      if (lines.line() <= surveyed_lines) continue;
      try {
        const std::size_t found = survey(lines.text());
        // With a plan, the names that it does not know are only left out.
        if (found > kMostColumns && hints.plan == nullptr) throw_too_many_columns(file.name());
        if (std::exchange(columns, found) != found) rows_at_last_new = rows;
        ++rows;
      } catch (const CellError& error) {
        if (first_fault.empty()) first_fault = format_message("{}:{}: {}", file.name(), lines.line(), error.message());
        // A JSON document that is spread over lines has whole objects on some of them.
        if (rows == 0 && !hints.options.skip_bad_rows) break;
      }
    }
    if (rows == 0 && !first_fault.empty()) throw InputError(first_fault);
    surveyed_lines = lines.line();
    const bool is_settled = 2 * rows_at_last_new <= rows || hints.revision == kFirstRevision;
    if (is_settled || file.start().size() >= kEnoughBytes || !file.look_further(cut_at_line)) return text;
  }
}

void for_each_line(TextChunk& text, const std::function<bool(std::string_view)>& use) {
  PlainLines lines;
  for (lines.reset(text); lines.next();) {
    try {
      if (!use(lines.text())) return;
    } catch (const CellError&) {
      // Reading the rows reports it.
    }
  }
}

std::size_t rows_to_sample(std::size_t columns, const FormatHints& hints) {
  // Most cells of a wide sample are empty, and each still takes the room of a string.
  constexpr std::size_t kMostKeyedCells = 400'000;
  if (hints.plan != nullptr) return 1;
  return std::clamp<std::size_t>(kMostKeyedCells / std::max<std::size_t>(columns, 1), 1, Sample::kMostRows);
}

void sample_cells(TextFormat& format, TextChunk& text, const FormatHints& hints) {
  Sample& sample = format.sample;
  sample.cells.resize(sample.names.size());
  const std::unique_ptr<RecordReader> records = format.make_reader();
  Message first_fault;
  records->reset(text);
  while (sample.cells[0].size() < rows_to_sample(sample.names.size(), hints) && records->next()) {
    try {
      const std::span<const std::string_view> cells = records->cells();
      for (std::size_t i = 0; i < cells.size(); ++i) sample.cells[i].emplace_back(cells[i]);
    } catch (const CellError& error) {
      if (first_fault.empty())
        first_fault = format_message("{}:{}: {}", sample.origin, records->line(), error.message());
    }
  }
  if (sample.rows() > 0) return;
  // With a plan, a row may be bad only for the model at hand. Reading then reports it, or skips it in its place.
  if (first_fault.empty()) {
    sample = {};
  } else if (hints.plan != nullptr) {
    for (std::vector<std::string>& cells : sample.cells) cells.emplace_back();
  } else {
    throw InputError(first_fault);
  }
}

}  // namespace shoal
