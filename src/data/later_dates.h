#pragma once

#include "data/source.h"
#include "shoal/options.h"

namespace shoal {

/// Adds dates from later rows to `sample`. The first rows of a log are often of one day, such as 01/03/2024, which does
/// not tell the day from the month. For such columns, this reads on and adds a cell of each further day, until the
/// format is clear. It gives up after a few million rows, and does nothing with a source that cannot be read twice. It
/// skips the columns that `options` ignore, and those whose format is given or known.
void add_later_dates(const Source& source, const ColumnOptions& options, Sample& sample);

}  // namespace shoal
