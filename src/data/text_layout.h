#pragma once

#include <optional>
#include <string>
#include <vector>

#include "data/source.h"
#include "data/text_file.h"

namespace shoal {

/// The columns of a delimited file, as its first chunk shows them.
struct TextLayout {
  Sample sample;  ///< It has no names if the chunk is blank.
  char separator = ',';
  std::uint64_t first_line = 0;  ///< Of the header or, without one, of the first row.

  std::size_t width() const { return sample.names.size(); }
  /// Throws `CellError` unless a row of this many cells fits.
  void check_width(std::size_t cells) const;
};

struct HeaderHints {
  std::optional<bool> header;
  /// A first line that has most of these, or little else, is a header.
  std::vector<std::string> expected_names;
  /// The answer if the cells give no sign either way.
  bool in_doubt = true;
};

/// Finds the header or names the columns by position, and samples up to `most_rows` rows.
TextLayout find_layout(const TextFile& file, const TextChunk& chunk, const HeaderHints& hints, std::size_t most_rows);

}  // namespace shoal
