#pragma once

#include <string>
#include <string_view>

#include "base/buffer.h"

namespace shoal {

/// UTF-16 or UTF-32, by iconv's name, if a file's first bytes show it. Otherwise empty.
std::string detect_wide_encoding(std::string_view start);

/// Reads each byte that is no part of a UTF-8 character as Windows-1252, which includes Latin-1. It leaves room after
/// the text, into which a JSON parser may read.
void repair_utf8(Buffer<char>& text);

}  // namespace shoal
