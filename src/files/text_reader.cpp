#include "files/text_reader.h"

#include <fmt/format.h>

#include "base/messages.h"
#include "data/guesses.h"
#include "data/localized_numbers.h"
#include "kernels/scan.h"

namespace shoal {
namespace {

/// Returns the columns of lists such as "101,152", whose commas were taken for marks of thousands.
std::vector<std::size_t> find_verbatim_lists(const Sample& sample) {
  const MissingValues missing(ColumnOptions().na);
  std::vector<std::size_t> lists;
  for (const auto& [column, written] : sample.originals) {
    const ColumnSample own{
        .name = sample.names[column], .cells = sample.cells[column], .missing = missing, .originals = &written};
    if (guess_role(own, GuessLevel::kFull) == Role::kMulti) lists.push_back(column);
  }
  return lists;
}

}  // namespace

/// The format and the columns of one text file, which all of its chunks share.
struct TextReader::Layout {
  std::string place(std::uint64_t line) const { return fmt::format("{}:{}", sample.origin, line); }

  /// Calls `use()` at each row of `chunk`.
  template <typename Use>
  void for_each_row(RecordReader& records, TextChunk& chunk, const Use& use) const {
    repair_utf8(chunk.text);
    records.reset(chunk);
    try {
      while (records.next()) use();
    } catch (const CellError& error) {
      throw InputError(format_message("{}: {}", place(records.line()), error.message()));
    }
  }

  std::unique_ptr<TextFormat> format;
  Sample sample;                        ///< This sample includes the partitions.
  std::vector<std::string> partitions;  ///< These are the cells of the partitions.
  std::optional<ColumnSources> sources;
};

/// One chunk of a text file, as the piece that a thread parses and encodes.
class TextReader::Chunk final : public Piece {
 public:
  void use(const std::shared_ptr<const Layout>& layout) {
    if (layout == layout_) return;
    records_ = layout->format->make_reader();
    layout_ = layout;
  }

  void encode(Encoder& encoder, Rows& block) override {
    constexpr std::size_t kRowsAtOnce = 64;
    lines_.clear();
    encoder.set_decimal_mark(layout_->format->decimal);
    layout_->for_each_row(*records_, text, [&] {
      const std::size_t row = lines_.size();
      lines_.push_back(records_->line());
      if (row == block.size()) block.resize(row + std::min(row + 1, kRowsAtOnce));
      try {
        encoder.encode(*layout_->sources, with_partitions(records_->cells()), block, row);
      } catch (const CellError& error) {
        encoder.refuse(row, error);
      }
    });
    block.resize(lines_.size());
  }

  std::string place(std::size_t row) const override { return layout_->place(lines_[row]); }

  TextChunk text;

 private:
  std::span<const std::string_view> with_partitions(std::span<const std::string_view> cells) {
    if (layout_->partitions.empty()) return cells;
    cells_.assign(cells.begin(), cells.end());
    cells_.insert(cells_.end(), layout_->partitions.begin(), layout_->partitions.end());
    return cells_;
  }

  std::shared_ptr<const Layout> layout_;
  std::unique_ptr<RecordReader> records_;
  std::vector<std::uint64_t> lines_;
  std::vector<std::string_view> cells_;
};

TextReader::TextReader(const DataFile& file, std::unique_ptr<ByteSource> bytes, const FormatHints& hints)
    : file_(file),
      options_(hints.options),
      plan_(hints.plan),
      text_(std::move(bytes), file.name, hints.options),
      layout_(std::make_shared<Layout>()) {
  layout_->format = find_format(text_, hints);
  Sample& own = layout_->format->sample;
  if (own.names.empty()) return;
  // The format keeps its columns, but has no more use for their cells.
  auto cells = std::exchange(own.cells, {});
  auto originals = std::exchange(own.originals, {});
  layout_->sample = own;
  layout_->sample.cells = std::move(cells);
  layout_->sample.originals = std::move(originals);
  if (plan_ == nullptr && hints.revision > kFirstRevision) verbatim_lists_ = find_verbatim_lists(layout_->sample);
  layout_->partitions = layout_->sample.add(file.partitions);
}

std::optional<Sample> TextReader::sample() {
  return layout_->sample.rows() > 0 ? std::optional(std::move(layout_->sample)) : std::nullopt;
}

void TextReader::begin(Range wanted, FileNotices& notices) {
  constexpr std::size_t kBlockBytes = 4 << 20;
  wanted_ = wanted;
  most_lines_ = std::max<std::size_t>(kBlockBytes / plan_->row_bytes(), 1);
  if (layout_->sample.names.empty()) return;
  layout_->sample.cells.clear();
  layout_->sources.emplace(*plan_, layout_->sample);
  if (wanted.begin == 0) {
    layout_->format->add_notices(notices);
    notices.note_absent(file_.name, layout_->sources->absent);
  }
  if (!plan_->seeks || wanted.size() == file_.size || !text_.can_seek() || layout_->format->first_line > 1) return;
  text_.restrict_to(wanted);
  wanted_ = {0, file_.size};
}

bool TextReader::has_layout() const { return !layout_->sample.names.empty(); }

std::size_t TextReader::whole_records(std::string_view text) const { return layout_->format->cut(text); }

void TextReader::replace_records(std::string_view text, std::uint64_t first_line) {
  // Several threads share the records.
  constexpr std::size_t kMostLines = 2048;
  most_lines_ = std::min(most_lines_, kMostLines);
  wanted_ = {0, 0};
  oversized_chunk_.text.resize(0);
  oversized_chunk_.text.append(text);
  oversized_chunk_.first_line = first_line;
  taken_ = 0;
}

bool TextReader::next_chunk(TextChunk& chunk) {
  while (!layout_->sample.names.empty()) {
    // A chunk belongs to the range of bytes in which it starts.
    const std::uint64_t start = std::min(text_.position(), file_.size - 1);
    if (start >= wanted_.end || !text_.next(chunk, [&](std::string_view text) { return layout_->format->cut(text); }))
      break;
    if (start >= wanted_.begin) return true;
  }
  return false;
}

bool TextReader::next(std::unique_ptr<Piece>& piece) {
  auto& chunk = reuse<Chunk>(piece);
  chunk.use(layout_);
  if (taken_ == oversized_chunk_.text.size()) {
    if (!next_chunk(chunk.text)) return false;
    if (text_.line() - chunk.text.first_line <= most_lines_) return true;
    std::swap(oversized_chunk_, chunk.text);
    taken_ = 0;
  }
  take_part(chunk.text);
  return true;
}

void TextReader::take_part(TextChunk& chunk) {
  const std::string_view rest =
      std::string_view(oversized_chunk_.text.data(), oversized_chunk_.text.size()).substr(taken_);
  std::size_t length = 0;
  // A record may span more lines than a part should have.
  for (std::size_t end = 0, lines = most_lines_; length == 0; lines *= 2) {
    for (std::size_t i = 0; i < lines && end < rest.size(); ++i) end = rest.find('\n', end) + 1;
    length = end == rest.size() ? end : layout_->format->cut(rest.substr(0, end));
  }
  chunk.text.resize(0);
  chunk.text.append(rest.substr(0, length));
  chunk.first_line = oversized_chunk_.first_line;
  oversized_chunk_.first_line += kernels::count_byte(rest.substr(0, length), '\n');
  taken_ += length;
}

std::optional<Sample> TextReader::next_cells(std::uint64_t& skipped) {
  TextChunk chunk;
  if (!next_chunk(chunk)) return std::nullopt;
  Sample rows = layout_->format->sample;
  rows.cells.resize(rows.names.size());
  const std::unique_ptr<RecordReader> records = layout_->format->make_reader();
  layout_->for_each_row(*records, chunk, [&] {
    try {
      const std::span<const std::string_view> cells = records->cells();
      for (std::size_t i = 0; i < cells.size(); ++i) rows.cells[i].emplace_back(trim(cells[i]));
    } catch (const CellError&) {
      if (!options_.skip_bad_rows) throw;
      ++skipped;
    }
  });
  normalize_numbers(rows, layout_->format->decimal);
  for (const std::size_t column : verbatim_lists_) rows.cells[column] = rows.as_written(column);
  rows.add(file_.partitions);
  return rows;
}

}  // namespace shoal
