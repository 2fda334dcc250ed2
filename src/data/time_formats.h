#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

// This file finds out how a column of dates is spelled. The formats are those of `parse_formatted` in data/times.h.

namespace shoal {

/// Returns the usual formats in which nearly all of `cells` are dates. None of the cells is missing.
///
/// The result is empty if the cells are not dates, and has the empty format alone if they are ISO dates. It has several
/// formats if the cells do not tell which is meant, as "01/02/2024" does not.
std::vector<std::string> find_time_formats(std::span<const std::string_view> cells);

}  // namespace shoal
