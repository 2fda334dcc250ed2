#pragma once

#include <string>
#include <string_view>

#include "base/buffer.h"

namespace shoal {

/// Returns iconv's name for UTF-16 or UTF-32 if a file's first bytes show one of them, and otherwise an empty text.
std::string detect_wide_encoding(std::string_view start);

/// Makes `text` valid UTF-8, by reading each byte that is no part of a UTF-8 character as Windows-1252, which includes
/// Latin-1. It leaves padding after the text, into which a JSON parser may read.
void repair_utf8(Buffer<char>& text);

}  // namespace shoal
