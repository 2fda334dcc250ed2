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

/// A run of whole records from a text file, which ends with a line feed. The text is not yet known to be UTF-8.
struct TextChunk {
  Buffer<char> text;
  std::uint64_t first_line = 1;
};

/// Reads a text file, decompressed and decoded, and cuts it into chunks of whole records that threads can parse apart.
class TextFile {
 public:
  static constexpr std::size_t kChunkBytes = 1 << 20;
  static constexpr std::size_t kLongestRecord = 16 << 20;
  static constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";

  /// Throws the error for a record that is longer than `kLongestRecord`.
  [[noreturn]] static void throw_too_long(const std::string& name, std::uint64_t line);

  /// Returns the length of the whole records at the start of a text.
  using Cutter = std::function<std::size_t(std::string_view)>;

  /// The constructor refuses a file that is not text, and skips as many lines as the options say.
  TextFile(std::unique_ptr<ByteSource> bytes, const std::string& name, const TextOptions& options);

  /// Returns the text that `next` will start with, which may end inside a record.
  std::string_view start() const { return {rest_.data(), rest_.size()}; }
  std::uint64_t line() const { return line_; }
  bool has_ended() const { return ended_; }
  /// Makes `start` longer. Returns false if there is no more text, and throws if a record has become too long.
  bool look_further(const Cutter& cut);

  /// Reads the next chunk, or returns false at the end.
  bool next(TextChunk& chunk, const Cutter& cut);

  /// Returns whether the lines lie in the file as they are read, which `restrict_to` needs.
  bool can_seek() const { return !input_.is_compressed() && !decoder_ && !lacks_line_feeds_ && line_ == 1; }
  /// Makes `next` give only the lines that start within `bytes`. Unless those are the file's first, they are numbered
  /// as if they followed one other line.
  void restrict_to(Range bytes);

  const std::string& name() const { return name_; }
  /// Returns where in the file on disk `next` will start. That is exact for the first chunk, and a little late after
  /// it.
  std::uint64_t position() const { return has_begun_ ? input_.position() : 0; }

 private:
  /// Adds about `kChunkBytes` to `text`, and a last line feed if the file lacks it.
  void extend(Buffer<char>& text);
  void decode(Buffer<char>& text, std::size_t from);
  void finish_lines(Buffer<char>& text, std::size_t from) const;
  void skip_lines(int count);
  /// Throws if the record that starts after `whole` bytes of `text` is too long.
  void check_length(std::string_view text, std::size_t whole) const;

  std::string name_;
  InputFile input_;
  std::string encoding_;
  std::optional<TextDecoder> decoder_;
  bool lacks_line_feeds_ = false;
  Buffer<char> rest_;           ///< This text has been read, but is not yet in a chunk.
  std::size_t mark_bytes_ = 0;  ///< This is the length of the byte order mark.
  std::uint64_t line_ = 1;
  bool has_begun_ = false;
  bool ended_ = false;
};

/// Returns the length of the whole lines at the start of `text`.
inline std::size_t cut_at_line(std::string_view text) { return text.rfind('\n') + 1; }

}  // namespace shoal
