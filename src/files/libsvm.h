#pragma once

#include "files/text_format.h"

namespace shoal {

bool looks_like_libsvm(std::string_view start, const FormatHints& hints);

/// Returns whether the options or the model ask for all entries of a row as one list of ids.
bool is_bag(const FormatHints& hints);

/// Reads lines of a label and "index:value" entries, as libsvm and libfm have them. If the first rows have as many
/// entries each, position N gives the columns "fieldN" and "valueN". Otherwise all are ids of the column "features".
std::unique_ptr<TextFormat> libsvm_format(const TextFile& file, const FormatHints& hints);

}  // namespace shoal
