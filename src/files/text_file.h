#pragma once

#include <functional>
#include <optional>
#include <string>

#include "base/buffer.h"
#include "base/utf8.h"
#include "files/encoding.h"
#include "files/input_file.h"
#include "shoal/options.h"

namespace shoal {

/// Whole records, ending with a line feed. They are not yet known to be UTF-8.
struct TextChunk {
  Buffer<char> text;
  std::uint64_t first_line = 1;
};

/// A text file, cut into chunks that can be parsed apart.
class TextFile {
 public:
  static constexpr std::size_t kChunkBytes = 1 << 20;
  static constexpr std::size_t kLongestRecord = 16 << 20;

  /// The length of the whole records at the start of a text.
  using Cutter = std::function<std::size_t(std::string_view)>;

  /// Refuses a file that is not text. It skips the lines that the options say.
  TextFile(std::unique_ptr<ByteSource> bytes, const std::string& name, const TextOptions& options);

  /// The text that `next` will start with, which may end inside a record.
  std::string_view start() const { return {rest_.data(), rest_.size()}; }
  std::uint64_t line() const { return line_; }
  bool has_ended() const { return ended_; }
  /// Makes `start` longer. False if that is all there is, and an error if it has passed the longest record.
  bool look_further(const Cutter& cut);

  /// False at the end.
  bool next(TextChunk& chunk, const Cutter& cut);

  /// Whether the lines lie in the file as they are read.
  bool can_seek() const { return !input_.is_compressed() && !decoder_ && !lacks_line_feeds_ && line_ == 1; }
  /// Then, from now on, `next` gives the lines that start within `bytes`. Unless those are its first, they are numbered
  /// as if they followed one other.
  void restrict_to(Range bytes);

  const std::string& name() const { return name_; }
  /// In the file on disk, of what `next` will start with: exact for the first chunk, and a little late after that.
  std::uint64_t position() const { return has_begun_ ? input_.position() : 0; }

 private:
  /// Adds about `kChunkBytes` to `text`, and a last line feed if the file lacks it.
  void extend(Buffer<char>& text);
  void decode(Buffer<char>& text, std::size_t from);
  void finish_lines(Buffer<char>& text, std::size_t from) const;
  void skip_lines(int count);
  /// Of the record that starts after `whole` bytes of `text`.
  void check_length(std::string_view text, std::size_t whole) const;

  std::string name_;
  InputFile input_;
  std::string encoding_;
  std::optional<TextDecoder> decoder_;
  bool lacks_line_feeds_ = false;
  Buffer<char> rest_;           ///< Read, and not yet in a chunk.
  std::size_t mark_bytes_ = 0;  ///< Of the byte order mark.
  std::uint64_t line_ = 1;
  bool has_begun_ = false;
  bool ended_ = false;
};

/// Whole lines.
inline std::size_t cut_at_line(std::string_view text) { return text.rfind('\n') + 1; }

}  // namespace shoal
