#include "files/record_scanner.h"

#include "base/range.h"
#include "data/cells.h"
#include "data/encoder.h"
#include "data/names.h"
#include "kernels/scan.h"

namespace shoal {
namespace {

constexpr std::size_t kNone = std::string_view::npos;

/// Returns the position of the quote that closes the one at `open`.
std::size_t closing_quote(std::string_view text, std::size_t open) {
  std::size_t at = text.find('"', open + 1);
  while (at != kNone && at + 1 < text.size() && text[at + 1] == '"') at = text.find('"', at + 2);
  return at;
}

bool opens_cell(std::string_view text, std::size_t quote, char separator) {
  while (quote > 0 && text[quote - 1] == ' ' && separator != ' ') --quote;
  return quote == 0 || text[quote - 1] == separator || text[quote - 1] == '\n';
}

}  // namespace

void RecordScanner::reset(std::span<char> text, char separator, std::uint64_t first_line) {
  const std::string_view view(text.data(), text.size());
  text_ = text;
  separator_ = separator;
  has_quotes_ = view.find('"') != kNone;
  delimiters_.resize(divide_up(text.size(), 64));
  kernels::match_bytes(view, separator, '\n', delimiters_.data());
  word_ = 0;
  bits_ = text.empty() ? 0 : delimiters_[0];
  at_ = 0;
  line_ = next_line_ = first_line;
}

bool RecordScanner::next() {
  if (at_ >= text_.size()) return false;
  line_ = next_line_++;
  dropped_ = 0;
  if (!has_quotes_ && split_plain_record()) return true;
  const char* text = text_.data();
  std::size_t count = 0;
  std::size_t end = 0;
  do {
    if (count == cells_.size()) count = make_room();
    std::string_view& cell = cells_[count++];
    std::size_t first = at_;
    while (has_quotes_ && text[first] == ' ' && separator_ != ' ') ++first;
    if (has_quotes_ && text[first] == '"') {
      end = read_quoted(first, cell);
    } else {
      end = next_delimiter();
      cell = {text + at_, end - at_};
    }
    at_ = end + 1;
  } while (text[end] != '\n');
  count_ = count;
  return true;
}

bool RecordScanner::split_plain_record() {
  // The compiler would store members after each cell, so the state is in locals.
  const char* text = text_.data();
  const char* start = text + at_;
  const std::uint64_t* word = &delimiters_[word_];
  const char* word_start = text + word_ * 64;
  std::uint64_t bits = bits_;
  for (std::string_view& cell : cells_) {
    for (; bits == 0; word_start += 64) bits = *++word;
    const char* end = word_start + __builtin_ctzll(bits);
    bits &= bits - 1;
    cell = {start, end};
    start = end + 1;
    if (*end != '\n') continue;
    count_ = static_cast<std::size_t>(&cell - cells_.data()) + 1;
    at_ = static_cast<std::size_t>(start - text);
    word_ = static_cast<std::size_t>(word - delimiters_.data());
    bits_ = bits;
    return true;
  }
  return false;
}

std::size_t RecordScanner::make_room() {
  // One more than a row may have, with a separator at its end, shows that the row is too wide.
  constexpr std::size_t kMostKept = kMostColumns + 2;
  const std::size_t count = cells_.size();
  if (count < kMostKept) {
    cells_.resize(std::min(2 * count + 1, kMostKept));
    return count;
  }
  ++dropped_;
  return count - 1;
}

std::size_t RecordScanner::read_quoted(std::size_t open, std::string_view& cell) {
  const std::string_view text(text_.data(), text_.size());
  const std::size_t close = closing_quote(text, open);
  if (close == kNone) throw CellError("a cell starts with a quote that is never closed.");
  std::size_t breaks = 0;
  std::size_t end = next_delimiter();
  for (; end < close; end = next_delimiter()) breaks += text[end] == '\n' ? 1 : 0;
  next_line_ += breaks;
  if (!trim(text.substr(close + 1, end - close - 1)).empty()) {
    // As in `"Weird Al" Yankovic`, the quotes are part of the text. But two stray quotes must not join rows.
    if (breaks > 0) throw CellError("a cell starts with a quote that is not closed at the end of a cell.");
    cell = text.substr(at_, end - at_);
    return end;
  }
  std::size_t length = 0;
  char* start = text_.data() + open + 1;
  for (std::size_t from = open + 1; from < close; ++from) {
    // A line break in a cell is the same id whichever system wrote the file.
    if (text[from] == '"' || (text[from] == '\r' && text[from + 1] == '\n')) ++from;
    start[length++] = text[from];
  }
  cell = {start, length};
  return end;
}

bool RecordScanner::is_blank() const { return count_ == 1 && trim(cells_[0]).empty(); }

std::size_t whole_records(std::string_view text, char separator) {
  std::size_t length = 0;
  for (std::size_t at = 0;;) {
    const std::size_t quote = text.find('"', at);
    const std::size_t line_end = text.substr(at, quote - at).rfind('\n');
    if (line_end != kNone) length = at + line_end + 1;
    if (quote == kNone) return length;
    const std::size_t last = opens_cell(text, quote, separator) ? closing_quote(text, quote) : quote;
    if (last == kNone) return length;
    at = last + 1;
  }
}

}  // namespace shoal
