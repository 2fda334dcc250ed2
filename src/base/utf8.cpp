#include "base/utf8.h"

#include <simdjson.h>

#include <cerrno>
#include <cstdint>

#include "base/checks.h"
#include "base/text.h"

namespace shoal {

bool is_utf8(std::string_view text) { return text.empty() || simdjson::validate_utf8(text); }

std::size_t utf8_length(std::string_view text) {
  const auto byte = [&](std::size_t i) { return static_cast<unsigned char>(text[i]); };
  const unsigned lead = byte(0);
  if (lead < 0x80) return 1;
  if (lead < 0xC2 || lead > 0xF4) return 0;
  const std::size_t length = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
  if (text.size() < length) return 0;
  // The bounds on the second byte rule out overlong forms, surrogates and code points past U+10FFFF.
  const unsigned low = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
  const unsigned high = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
  if (byte(1) < low || byte(1) > high) return 0;
  for (std::size_t i = 2; i < length; ++i) {
    if ((byte(i) & 0xC0U) != 0x80) return 0;
  }
  return length;
}

std::string to_utf8(std::string_view text) {
  if (is_utf8(text)) return std::string(text);
  Buffer<char> converted;
  TextDecoder("latin1").add(text, true, converted);
  return {converted.begin(), converted.end()};
}

TextDecoder::TextDecoder(const std::string& encoding)
    : state_(iconv_open("UTF-8", equal_ignoring_case(encoding, "latin-1") ? "latin1" : encoding.c_str())) {
  require(reinterpret_cast<std::intptr_t>(state_) != -1, "--encoding", "one that `iconv -l` lists",
          in_quotes(encoding));
}

TextDecoder::~TextDecoder() { iconv_close(state_); }

bool TextDecoder::add(std::string_view bytes, bool last, Buffer<char>& text) {
  held_ += bytes;
  char* from = held_.data();
  std::size_t left = held_.size();
  int fault = E2BIG;
  while (fault == E2BIG) {
    std::size_t room = 2 * left + 64;
    text.resize(text.size() + room);
    char* to = text.end() - room;
    fault = iconv(state_, &from, &left, &to, &room) == SIZE_MAX ? errno : 0;
    text.resize(text.size() - room);
  }
  held_.erase(0, held_.size() - left);
  return fault == 0 || (fault == EINVAL && !last);
}

}  // namespace shoal
