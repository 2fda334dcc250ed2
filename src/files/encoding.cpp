#include "files/encoding.h"

#include <simdjson.h>

#include <array>
#include <cerrno>

#include "base/checks.h"

namespace shoal {
namespace {

using namespace std::string_view_literals;

std::array<std::string, 128> upper_half() {
  std::array<std::string, 128> characters;
  for (std::size_t i = 0; i < characters.size(); ++i) {
    const std::string byte(1, static_cast<char>(128 + i));
    Buffer<char> text;
    characters[i] = Decoder("CP1252").add(byte, true, text) ? std::string(text.begin(), text.end()) : to_utf8(byte);
  }
  return characters;
}

}  // namespace

std::string wide_encoding(std::string_view start) {
  if (start.starts_with("\xff\xfe\0\0"sv) || start.starts_with("\0\0\xfe\xff"sv)) return "UTF-32";
  if (start.starts_with("\xff\xfe") || start.starts_with("\xfe\xff")) return "UTF-16";
  // Without a mark, the digits and separators show it: every other byte is zero.
  start = start.substr(0, 4096);
  std::array<std::size_t, 2> zeros{};
  for (std::size_t at = 0; at < start.size(); ++at) zeros[at % 2] += start[at] == '\0' ? 1 : 0;
  if (4 * std::max(zeros[0], zeros[1]) <= start.size() || 50 * std::min(zeros[0], zeros[1]) > start.size()) return "";
  return zeros[1] > zeros[0] ? "UTF-16LE" : "UTF-16BE";
}

Decoder::Decoder(const std::string& encoding)
    : state_(iconv_open("UTF-8", equal_ignoring_case(encoding, "latin-1") ? "latin1" : encoding.c_str())) {
  require(reinterpret_cast<std::intptr_t>(state_) != -1, "--encoding", "one that `iconv -l` lists",
          in_quotes(encoding));
}

Decoder::~Decoder() { iconv_close(state_); }

bool Decoder::add(std::string_view bytes, bool last, Buffer<char>& text) {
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

void mend_text(Buffer<char>& text) {
  if (!text.empty() && !simdjson::validate_utf8(text.data(), text.size())) {
    static const std::array<std::string, 128> characters = upper_half();
    Buffer<char> mended;
    for (std::string_view rest(text.data(), text.size()); !rest.empty();) {
      std::size_t whole = 0;
      while (const std::size_t length = whole < rest.size() ? sequence_length(rest.substr(whole)) : 0) whole += length;
      mended.append(rest.substr(0, whole));
      if (whole < rest.size()) mended.append(characters[static_cast<unsigned char>(rest[whole++]) - 128U]);
      rest.remove_prefix(whole);
    }
    text = std::move(mended);
  }
  text.resize(text.size() + simdjson::SIMDJSON_PADDING);
  std::fill(text.end() - simdjson::SIMDJSON_PADDING, text.end(), ' ');
  text.resize(text.size() - simdjson::SIMDJSON_PADDING);
}

}  // namespace shoal
