#pragma once

#include "files/text_format.h"

namespace shoal {

/// Returns whether most of the first lines are examples of Vowpal Wabbit, and not cells with bars between them.
bool looks_like_vowpal_wabbit(std::string_view start, const FormatHints& hints);

/// Reads lines such as "1 2.0 'tag|user u7 age:31 |item i3". The columns are "label", "tag" and perhaps "importance",
/// one for the ids of each namespace, and "namespace.name" for each feature that has values.
std::unique_ptr<TextFormat> vowpal_wabbit_format(TextFile& file, const FormatHints& hints);

}  // namespace shoal
