#pragma once

#include "files/text_format.h"

namespace shoal {

bool looks_like_json(std::string_view start);

/// Opens JSON Lines, which has an object on each line. The columns are the keys of the first rows and those that the
/// plan needs, and a nested key is "outer.inner". Each value is read as its text, so that no id passes through a float.
std::unique_ptr<TextFormat> json_lines_format(TextFile& file, const FormatHints& hints);

}  // namespace shoal
