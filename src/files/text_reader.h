#pragma once

#include "files/file_reader.h"

namespace shoal {

/// Reads a text file in any of the text formats. Each chunk is parsed and hashed in one pass.
class TextReader final : public FileReader {
 public:
  TextReader(const DataFile& file, std::unique_ptr<ByteSource> bytes, const FormatHints& hints);

  std::optional<Sample> sample() override;
  void begin(Range wanted, FileNotices& notices) override;
  bool next(std::unique_ptr<Piece>& piece) override;
  std::uint64_t position() const override { return text_.position(); }

  // These serve a text that goes on beyond the file, which then only shows the layout. They come after `begin`.

  /// Returns whether the file has shown its columns.
  bool has_layout() const;
  /// Returns the length of the whole records at the start of `text`.
  std::size_t whole_records(std::string_view text) const;
  /// Makes `next` give these whole records in place of the file's.
  void replace_records(std::string_view text, std::uint64_t first_line);

  /// Returns the next chunk's rows as the text that a clean file would have, or nothing at the end. Use it in place of
  /// `begin` and `next`.
  std::optional<Sample> next_cells(std::uint64_t& skipped);

 private:
  struct Layout;
  class Chunk;

  bool next_chunk(TextChunk& chunk);
  /// Copies the next records of `oversized_chunk_`, as many as make a block.
  void take_part(TextChunk& chunk);

  const DataFile& file_;
  const TextOptions& options_;
  const ReadPlan* plan_;
  TextFile text_;
  std::shared_ptr<Layout> layout_;
  Range wanted_{0, SIZE_MAX};
  std::vector<std::size_t> verbatim_lists_;  ///< `next_cells` gives these columns as they are written.

  /// Short lines can give wide rows. A chunk with more lines than this is handed out in parts, to bound the memory.
  std::size_t most_lines_ = SIZE_MAX;
  TextChunk oversized_chunk_;
  std::size_t taken_ = 0;  ///< This many bytes of the oversized chunk have been handed out.
};

}  // namespace shoal
