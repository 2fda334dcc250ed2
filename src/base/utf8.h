#pragma once

#include <iconv.h>

#include <cstddef>
#include <string>
#include <string_view>

#include "base/buffer.h"

namespace shoal {

bool is_utf8(std::string_view text);

/// Returns the length of the UTF-8 sequence that starts `text`, or 0 if that sequence is broken.
std::size_t utf8_length(std::string_view text);

/// Returns `text` itself if it is UTF-8, and otherwise converts it from Latin-1.
std::string to_utf8(std::string_view text);

/// Converts text from another encoding to UTF-8 with iconv, piece by piece.
class TextDecoder {
 public:
  explicit TextDecoder(const std::string& encoding);
  TextDecoder(const TextDecoder&) = delete;
  TextDecoder& operator=(const TextDecoder&) = delete;
  ~TextDecoder();

  /// Converts `bytes` and appends them to `text`. Returns false if they are not in the encoding, or if the `last` piece
  /// ends inside a character.
  bool add(std::string_view bytes, bool last, Buffer<char>& text);

 private:
  iconv_t state_;
  std::string held_;  ///< These bytes begin a character that the next piece completes.
};

}  // namespace shoal
