#pragma once

#include <iconv.h>

#include <string>
#include <string_view>

#include "base/buffer.h"

namespace shoal {

/// UTF-16 or UTF-32, by iconv's name, if a file's first bytes show it. Otherwise empty.
std::string wide_encoding(std::string_view start);

/// Turns text into UTF-8, piece by piece.
class Decoder {
 public:
  explicit Decoder(const std::string& encoding);
  Decoder(const Decoder&) = delete;
  Decoder& operator=(const Decoder&) = delete;
  ~Decoder();

  /// Adds to `text`. False if the bytes are not in that encoding, or if the `last` piece ends inside a character.
  bool add(std::string_view bytes, bool last, Buffer<char>& text);

 private:
  iconv_t state_;
  std::string held_;  ///< The start of a character.
};

/// Reads each byte that is no part of a UTF-8 character as Windows-1252, which includes Latin-1. It leaves room after
/// the text, into which a JSON parser may read.
void mend_text(Buffer<char>& text);

}  // namespace shoal
