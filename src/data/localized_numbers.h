#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "data/sample.h"
#include "data/schema.h"

// These functions read numbers that have a decimal comma, or marks between their thousands.

namespace shoal {

/// Rewrites a number with a decimal point and no marks of thousands. Returns nothing if the cell is not a number when
/// `decimal` is the decimal mark.
std::optional<std::string> to_plain_number(std::string_view trimmed, char decimal);

/// Parses a number that may have such marks. `decimal` is 0 if it is not known, and then a number that could be read in
/// two ways is not read.
std::optional<double> parse_localized(std::string_view trimmed, char decimal);

/// Returns the decimal mark that the columns of numbers show, or 0 if they show none or both. If the `schema` is known,
/// its lists of ids are left out.
char find_decimal_mark(const Sample& sample, const Schema* schema = nullptr);

/// Returns the first column of numbers with one such as "1.234", whose point may also mark thousands. Call it for a
/// sample that shows no decimal mark.
std::optional<std::size_t> find_ambiguous_points(const Sample& sample);

/// Rewrites the cells in the columns of numbers as a clean file would have them. `Sample::originals` keeps the old
/// ones.
void normalize_numbers(Sample& sample, char decimal);

}  // namespace shoal
