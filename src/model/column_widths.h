#pragma once

#include <map>
#include <string>
#include <vector>

#include "data/schema.h"
#include "shoal/options.h"

// These functions work out how wide each field's embeddings are, from `--dim` and `--column-dim`.

namespace shoal {

/// Gives widths of embeddings by name.
using ColumnWidths = std::map<std::string, int>;

/// Returns the width of each field that `given` names, or that shares its ids with such a one, by the field's exact
/// name. Throws an `InputError` if a name stands for no field, or if the same ids get two widths.
ColumnWidths resolve_widths(const ColumnWidths& given, const Schema& schema);

/// Returns the width that the options give to each field of `schema`.
std::vector<std::size_t> field_widths(const ModelOptions& options, const Schema& schema);

/// Returns the widths of a model's embedding tables, in rising order. There is one table for each distinct width among
/// the fields, or a single one if there are no fields.
std::vector<std::size_t> table_widths(const ModelOptions& options, const Schema& schema);

}  // namespace shoal
