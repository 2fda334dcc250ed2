#include "files/encoding.h"

#include <simdjson.h>

#include <array>

#include "base/utf8.h"

namespace shoal {
namespace {

using namespace std::string_view_literals;

std::array<std::string, 128> windows_1252_upper_half() {
  std::array<std::string, 128> characters;
  for (std::size_t i = 0; i < characters.size(); ++i) {
    const std::string byte(1, static_cast<char>(128 + i));
    Buffer<char> text;
    characters[i] = TextDecoder("CP1252").add(byte, true, text) ? std::string(text.begin(), text.end()) : to_utf8(byte);
  }
  return characters;
}

}  // namespace

std::string detect_wide_encoding(std::string_view start) {
  if (start.starts_with("\xff\xfe\0\0"sv) || start.starts_with("\0\0\xfe\xff"sv)) return "UTF-32";
  if (start.starts_with("\xff\xfe") || start.starts_with("\xfe\xff")) return "UTF-16";
  // Without a byte order mark, the digits and separators show UTF-16: every other byte is zero.
  start = start.substr(0, 4096);
  std::array<std::size_t, 2> zeros{};
  for (std::size_t at = 0; at < start.size(); ++at) zeros[at % 2] += start[at] == '\0' ? 1 : 0;
  if (4 * std::max(zeros[0], zeros[1]) <= start.size() || 50 * std::min(zeros[0], zeros[1]) > start.size()) return "";
  return zeros[1] > zeros[0] ? "UTF-16LE" : "UTF-16BE";
}

void repair_utf8(Buffer<char>& text) {
  if (!is_utf8({text.data(), text.size()})) {
    static const std::array<std::string, 128> characters = windows_1252_upper_half();
    Buffer<char> repaired;
    for (std::string_view rest(text.data(), text.size()); !rest.empty();) {
      std::size_t whole = 0;
      while (const std::size_t length = whole < rest.size() ? utf8_length(rest.substr(whole)) : 0) whole += length;
      repaired.append(rest.substr(0, whole));
      if (whole < rest.size()) repaired.append(characters[static_cast<unsigned char>(rest[whole++]) - 128U]);
      rest.remove_prefix(whole);
    }
    text = std::move(repaired);
  }
  text.resize(text.size() + simdjson::SIMDJSON_PADDING);
  std::fill(text.end() - simdjson::SIMDJSON_PADDING, text.end(), ' ');
  text.resize(text.size() - simdjson::SIMDJSON_PADDING);
}

}  // namespace shoal
