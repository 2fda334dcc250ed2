#include "files/keyed_format.h"

#include <fmt/format.h>

#include <algorithm>

#include "data/names.h"

namespace shoal {
namespace {

class PlainLines final : public LineRecords {
 public:
  std::string_view text() const { return text_; }
  std::span<const std::string_view> cells() override { return {&text_, 1}; }
};

}  // namespace

void throw_too_many_columns(std::string_view origin) {
  throw InputError(fmt::format("{}: there are over {}.", origin, counted(kMostColumns, "column")));
}

void UnknownNames::add(std::string_view name, const std::string& origin) {
  constexpr std::size_t kLongestName = 200;
  name = name.substr(0, kLongestName);
  const std::scoped_lock lock(mutex_);
  if (!names_.contains(name)) names_.emplace(name);
  if (names_.size() > kMostColumns) throw_too_many_columns(origin);
}

void UnknownNames::add_spelling(std::string_view key, const std::string& column) {
  const std::scoped_lock lock(mutex_);
  if (!spellings_.contains(key)) spellings_.emplace(key, column);
  // One example is enough, and keeping the least makes it the same with any number of threads.
  spellings_.erase(std::next(spellings_.begin()), spellings_.end());
}

std::vector<std::string> UnknownNames::warnings(std::string_view origin) const {
  const std::scoped_lock lock(mutex_);
  std::vector<std::string> warnings;
  if (!names_.empty()) {
    warnings.push_back(
        fmt::format("{}: left out {}, which the first rows of the training data do not have. To learn from such a "
                    "column, train with it in --names, and give its role with a flag such as --dense.",
                    origin, listed(std::vector(names_.begin(), names_.end()))));
  }
  for (const auto& [key, column] : spellings_) {
    warnings.push_back(
        fmt::format("{}: keys that differ only in letter case, such as {} and {}, are read as one column. To keep "
                    "them apart, train with both in --names.",
                    origin, in_quotes(column), in_quotes(key)));
  }
  return warnings;
}

TextChunk survey_columns(TextFile& file, const Hints& hints,
                         const std::function<std::size_t(std::string_view)>& survey) {
  constexpr std::size_t kEnoughBytes = 4 << 20;
  std::string first_fault;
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
        if (found > kMostColumns) throw_too_many_columns(file.name());
        if (std::exchange(columns, found) != found) rows_at_last_new = rows;
        ++rows;
      } catch (const CellError& error) {
        if (first_fault.empty()) first_fault = fmt::format("{}:{}: {}", file.name(), lines.line(), error.what());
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

std::size_t rows_to_sample(std::size_t columns, const Hints& hints) {
  // Most cells of a wide sample are empty, and each still takes the room of a string.
  constexpr std::size_t kMostKeyedCells = 400'000;
  if (hints.plan != nullptr) return 1;
  return std::clamp<std::size_t>(kMostKeyedCells / std::max<std::size_t>(columns, 1), 1, Sample::kMostRows);
}

void sample_cells(TextFormat& format, TextChunk& text, const Hints& hints) {
  Sample& sample = format.sample;
  sample.cells.resize(sample.names.size());
  const std::unique_ptr<Records> records = format.make_records();
  std::string first_fault;
  records->reset(text);
  while (sample.cells[0].size() < rows_to_sample(sample.names.size(), hints) && records->next()) {
    try {
      const std::span<const std::string_view> cells = records->cells();
      for (std::size_t i = 0; i < cells.size(); ++i) sample.cells[i].emplace_back(cells[i]);
    } catch (const CellError& error) {
      if (first_fault.empty()) first_fault = fmt::format("{}:{}: {}", sample.origin, records->line(), error.what());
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
