#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "data/diagnostics.h"
#include "data/sample.h"
#include "files/text_file.h"

// What the formats of text have in common: a file's start shows its columns, and then each record gives their cells.

namespace shoal {

class UnknownNames;

/// What a reader knows before it sees a file.
struct FormatHints {
  const TextOptions& options;
  /// A first line that has most of these, or little else, is a header.
  std::vector<std::string> expected_names;
  /// Set when the rows will be encoded, and then only as many are sampled as it takes to know the layout.
  const ReadPlan* plan = nullptr;
  int revision = kRevision;  ///< As in `Schema`.
  /// If it is set, it gets the names that rows use but that are no columns.
  UnknownNames* unknown = nullptr;
};

/// Warns that `--names` has no effect on a file of that `format`, if it was given.
void warn_of_unused_names(const TextOptions& options, std::string_view format, const std::string& origin,
                          FileNotices& notices);

/// Walks the records of one chunk.
class RecordReader {
 public:
  virtual ~RecordReader() = default;
  /// `chunk` has been mended, and may be changed.
  virtual void reset(TextChunk& chunk) = 0;
  /// Moves to the next row. False at the end. After a `CellError` from here, no more rows can be told apart.
  virtual bool next() = 0;
  /// One for each column of the file. Throws `CellError` if the row is bad.
  virtual std::span<const std::string_view> cells() = 0;
  /// On which the row starts.
  virtual std::uint64_t line() const = 0;
};

/// The layout of one file.
class TextFormat {
 public:
  virtual ~TextFormat() = default;
  /// They borrow it.
  virtual std::unique_ptr<RecordReader> make_reader() const = 0;
  /// As `TextFile::Cutter`.
  virtual std::size_t cut(std::string_view text) const { return cut_at_line(text); }
  virtual void add_notices(FileNotices& /*notices*/) const {}

  Sample sample;                 ///< It has no names if there is no row.
  char decimal = '.';            ///< As `parse_localized` takes it.
  std::uint64_t first_line = 1;  ///< Of the header or, without one, of the first row.
};

/// Tells the format from the start of a file, unless the options name it, and samples its rows. It leaves out bad ones,
/// unless there are no others.
std::unique_ptr<TextFormat> find_format(TextFile& file, const FormatHints& hints);

/// For the formats: the start of `file` as far as `cut` takes it, mended.
TextChunk first_chunk(const TextFile& file, const TextFile::Cutter& cut);

/// Returns a cell as a sample keeps it: trimmed and, if it is longer than any vector, without its middle.
std::string sampled_cell(std::string_view cell);

inline bool is_comment(std::string_view trimmed) { return trimmed.starts_with('#') || trimmed.starts_with("//"); }

/// Whether the line opens or closes a block of code in Markdown.
inline bool is_code_fence(std::string_view trimmed) { return trimmed.starts_with("```") || trimmed.starts_with("~~~"); }

/// Completes the message about a line that `is_code_fence`.
constexpr std::string_view kCodeFenceMessage =
    "the line is a Markdown code fence. Remove the fence's two lines, and any text outside them.";

/// Returns the first whole lines of a text, trimmed, less blank ones and comments. They are enough to tell a format.
std::vector<std::string_view> first_lines_of(std::string_view start);

/// Records that are lines. Blank ones and comments are passed over.
class LineReader : public RecordReader {
 public:
  void reset(TextChunk& chunk) override;
  bool next() override;
  std::uint64_t line() const override { return line_; }

 protected:
  std::string_view text_;  ///< Of the row, trimmed.

 private:
  std::string_view rest_;
  std::uint64_t line_ = 0;
};

}  // namespace shoal
