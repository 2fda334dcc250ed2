#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "files/text_format.h"

namespace shoal {

/// Holds the cells of each column of a delimited file, from the first line on.
using CellTable = std::vector<std::vector<std::string>>;

/// Returns whether the first line is a header, or nothing if the cells give no sign either way.
std::optional<bool> shows_header(const CellTable& table, const std::vector<std::string>& expected_names);

/// Takes the first line out of `table`, and returns its names. `place` names that line for a message.
std::vector<std::string> take_header(CellTable& table, std::string_view place);

/// Returns whether the first line is a header that has the `names` that the user gave. It throws if the line looks like
/// a header with other names. `place` names that line for a message.
bool starts_with_names(const CellTable& table, const std::vector<std::string>& names, std::string_view place);

/// Returns the names that the user gave, less the label's for rows to predict that lack it. It throws unless that makes
/// one for each column.
std::vector<std::string> fitted_names(const CellTable& table, const FormatHints& hints, std::string_view place);

/// Makes up names for columns that have none.
std::vector<std::string> names_by_position(const CellTable& table);

}  // namespace shoal
