#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "data/diagnostics.h"
#include "data/sample.h"
#include "files/text_file.h"

// This is the interface of all text formats. A file's start shows its columns, and then each record gives their cells.

namespace shoal {

class UnknownNames;

/// The options and expectations that help a reader to recognize the format and the header of a file.
struct FormatHints {
  const TextOptions& options;
  /// A first line that has most of these names, or little else, is a header.
  std::vector<std::string> expected_names;
  /// The plan is set when the rows will be encoded. Then only as many are sampled as it takes to know the layout.
  const ReadPlan* plan = nullptr;
  int revision = kRevision;  ///< This is a `Schema::revision`.
  /// If it is set, it gets the names that rows use but that are no columns.
  UnknownNames* unknown = nullptr;
};

/// Warns that `--names` has no effect on a file of that `format`, if it was given.
void warn_of_unused_names(const TextOptions& options, std::string_view format, const std::string& origin,
                          FileNotices& notices);

/// Iterates over the rows of one chunk of a text file, and splits each into cells. Each text format has its own
/// subclass.
class RecordReader {
 public:
  virtual ~RecordReader() = default;
  /// Starts on `chunk`, which is valid UTF-8 and which the reader may change.
  virtual void reset(TextChunk& chunk) = 0;
  /// Moves to the next row, or returns false at the end. After a `CellError` from here, no more rows can be told apart.
  virtual bool next() = 0;
  /// Returns one cell for each column of the file. Throws `CellError` if the row is bad.
  virtual std::span<const std::string_view> cells() = 0;
  /// Returns the line on which the row starts.
  virtual std::uint64_t line() const = 0;
};

/// Holds the layout that the start of one text file shows, such as its columns, and makes the readers of its chunks.
/// Each text format has its own subclass.
class TextFormat {
 public:
  virtual ~TextFormat() = default;
  /// Returns a reader for one thread, which borrows this format.
  virtual std::unique_ptr<RecordReader> make_reader() const = 0;
  /// Returns the length of the whole records at the start of `text`.
  virtual std::size_t cut(std::string_view text) const { return cut_at_line(text); }
  virtual void add_notices(FileNotices& /*notices*/) const {}

  Sample sample;                 ///< The sample has no names if there is no row.
  char decimal = '.';            ///< This is the decimal mark, as `parse_localized` takes it.
  std::uint64_t first_line = 1;  ///< The header is on this line or, without a header, the first row.
};

/// Tells the format from the start of a file, unless the options name it, and samples its rows. It leaves out bad ones,
/// unless there are no others.
std::unique_ptr<TextFormat> find_format(TextFile& file, const FormatHints& hints);

/// Returns the start of `file` as far as `cut` takes it, as valid UTF-8, for a format to find its layout in.
TextChunk first_chunk(const TextFile& file, const TextFile::Cutter& cut);

/// Returns a cell as a sample keeps it: trimmed and, if it is longer than any vector, without its middle.
std::string sampled_cell(std::string_view cell);

inline bool is_comment(std::string_view trimmed) { return trimmed.starts_with('#') || trimmed.starts_with("//"); }

/// Returns whether the line opens or closes a block of code in Markdown.
inline bool is_code_fence(std::string_view trimmed) { return trimmed.starts_with("```") || trimmed.starts_with("~~~"); }

/// This is the message about a line for which `is_code_fence` is true.
constexpr std::string_view kCodeFenceMessage =
    "the line is a Markdown code fence. Remove the fence's two lines, and any text outside them.";

/// Returns the first whole lines of a text, trimmed, less blank ones and comments. They are enough to tell a format.
std::vector<std::string_view> first_lines_of(std::string_view start);

/// The base of the readers of formats that have one row on each line. It skips blank lines and comments.
class LineReader : public RecordReader {
 public:
  void reset(TextChunk& chunk) override;
  bool next() override;
  std::uint64_t line() const override { return line_; }

 protected:
  std::string_view text_;  ///< This is the current row, trimmed.

 private:
  std::string_view rest_;
  std::uint64_t line_ = 0;
};

}  // namespace shoal
