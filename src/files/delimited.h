#pragma once

#include "files/text_format.h"

namespace shoal {

/// Opens CSV and its like. It finds the separator, any title above the header, the header and the decimal mark.
std::unique_ptr<TextFormat> delimited_format(const TextFile& file, const FormatHints& hints);

}  // namespace shoal
