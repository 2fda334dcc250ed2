#pragma once

#include <string>
#include <string_view>

// A manifest holds the checksums of a folder's other files, and its own: its last key, "xxh3", is the checksum of all
// text before the comma that precedes that key.

namespace shoal {

/// Adds the checksum to the text of a JSON object that is not empty and is indented by two spaces.
std::string with_own_checksum(std::string_view object);

/// Returns whether `text` is exactly what `with_own_checksum` returned.
bool matches_own_checksum(std::string_view text);

}  // namespace shoal
