#pragma once

#include <optional>
#include <string>

#include "base/buffer.h"
#include "data/input_file.h"

namespace shoal {

/// Whole records, ending with a line feed.
struct TextChunk {
  Buffer<char> text;
  std::uint64_t first_line = 1;
};

/// A delimited file, cut into chunks that can be parsed apart.
class TextFile {
 public:
  static constexpr std::size_t kChunkBytes = 1 << 20;
  static constexpr std::size_t kLongestRecord = 16 << 20;

  /// Refuses a file that is not text, and finds the separator unless it is given.
  TextFile(const fs::path& path, std::optional<char> separator);

  /// False at the end.
  bool next(TextChunk& chunk);

  /// For a file that is not compressed: from now on, `next` gives the lines that start within `bytes`. Unless those are
  /// its first, they are numbered as if they followed one other.
  void restrict_to(Range bytes);

  bool is_compressed() const { return input_.is_compressed(); }
  const std::string& name() const { return name_; }
  char separator() const { return separator_; }
  std::uint64_t position() const { return input_.position(); }

 private:
  /// Adds up to `kChunkBytes` to `text`, and a last line feed if the file lacks it.
  void extend(Buffer<char>& text);

  std::string name_;
  InputFile input_;
  char separator_ = ',';
  Buffer<char> rest_;           ///< Read, and not yet in a chunk.
  std::size_t mark_bytes_ = 0;  ///< Of the byte order mark.
  std::uint64_t line_ = 1;
  bool ended_ = false;
};

}  // namespace shoal
