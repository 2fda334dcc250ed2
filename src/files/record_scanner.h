#pragma once

#include <bit>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "base/buffer.h"

namespace shoal {

/// Splits delimited text into records and cells, as RFC 4180 does. A quote is special only at the start of a
/// cell. Cells are not trimmed, and point into the text, where doubled quotes are undone in place.
class RecordScanner {
 public:
  /// `text` ends with a line feed.
  void reset(std::span<char> text, char separator, std::uint64_t first_line);
  /// Moves to the next record, or returns false at the end. Throws `CellError` at a quote that is not closed.
  bool next();

  std::span<const std::string_view> cells() const { return {cells_.data(), count_}; }
  /// Returns the number of the record's cells. If a record is wider than any table, `cells` has only the first of them.
  std::size_t width() const { return count_ + dropped_; }
  bool is_blank() const;
  /// Returns the line on which the current record starts.
  std::uint64_t line() const { return line_; }

 private:
  /// Returns the position of the next separator or line feed.
  std::size_t next_delimiter() {
    while (bits_ == 0) bits_ = delimiters_[++word_];
    const auto bit = static_cast<std::size_t>(std::countr_zero(bits_));
    bits_ &= bits_ - 1;
    return word_ * 64 + bit;
  }

  /// Splits the next record of a text without quotes. If `cells_` is too short for it, this returns false and stays
  /// put.
  bool split_plain_record();
  /// Makes room for one more cell when `cells_` is full, and returns its position.
  std::size_t make_room();
  /// Reads the cell at `at_` that has a quote at `open`. Returns the position of the separator or line feed that ends
  /// it.
  std::size_t read_quoted(std::size_t open, std::string_view& cell);

  std::span<char> text_;
  char separator_ = ',';
  bool has_quotes_ = false;
  Buffer<std::uint64_t> delimiters_;
  std::size_t word_ = 0;
  std::uint64_t bits_ = 0;
  std::size_t at_ = 0;
  std::uint64_t line_ = 0;
  std::uint64_t next_line_ = 0;
  std::vector<std::string_view> cells_;
  std::size_t count_ = 0;
  std::size_t dropped_ = 0;
};

/// Returns the length of the whole records at the start of `text`, as `RecordScanner` would split it.
std::size_t whole_records(std::string_view text, char separator);

}  // namespace shoal
