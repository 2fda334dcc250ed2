#pragma once

#include "files/text_format.h"

namespace shoal {

/// Returns whether the first entry of a text that `looks_like_libsvm` starts with the number of a field.
bool looks_like_libffm(std::string_view start);

/// Opens lines of a label and "field:index:value" entries, in any order. libffm counts fields from 0 and Shoal counts
/// columns from 1, so field 0 gives the id "field1" and the number "value1". A field that repeats is a list of ids.
std::unique_ptr<TextFormat> libffm_format(TextFile& file, const FormatHints& hints);

}  // namespace shoal
