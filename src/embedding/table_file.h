#pragma once

#include <functional>

#include "base/safetensors.h"
#include "embedding/frozen_table.h"
#include "embedding/page.h"

// These functions write and open the file that holds one part of a table. docs/reference/formats.md describes it.

namespace shoal {

/// Writes and syncs a part of `rows` rows that `next` gives in the order of their keys, so that it is never in memory
/// as a whole.
FrozenTable::Stored write_part(const fs::path& path, std::size_t rows, const TableShape& shape,
                               const std::function<Page()>& next);

/// Returns the tensors of a part's file, which borrow from the part. Their names start with `prefix`.
std::vector<TensorView> tensors_of(const FrozenTable::Part& part, const TableShape& shape,
                                   const std::string& prefix = {});
/// Returns the part that those tensors hold.
FrozenTable::Part part_in(const std::shared_ptr<SafetensorsFile>& file, std::size_t rows, const TableShape& shape,
                          const std::string& prefix = {});

/// Opens a part of a stored model.
FrozenTable::Part load_part(const FrozenTable::Stored& stored, std::size_t rows, const TableShape& shape,
                            LoadMode loading);

/// Maps a part that was just written, and that saving may link to.
FrozenTable::Part map_spooled(const FrozenTable::Stored& stored, std::size_t rows, const TableShape& shape);

}  // namespace shoal
