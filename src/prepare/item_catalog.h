#pragma once

#include "data/dictionary.h"
#include "prepare/host_rows.h"

namespace shoal {

/// All items that a retrieval model can recommend, numbered from the most frequent on. Equally frequent ones are in the
/// order of their keys.
struct ItemCatalog {
  /// Returns the items of these rows and of an `earlier` catalogue. The hosts call it together, and all get the same,
  /// but only a host that has the `ids` gets their text.
  static ItemCatalog collect(const Schema& schema, const RowStore& train, const RowStore& valid,
                             const ItemCatalog* earlier, const Dictionary* ids, const PassContext& passes);

  std::size_t size() const { return ids.size(); }

  Dictionary ids;
  std::vector<std::uint64_t> counts;  ///< Each item was in so many training rows, with those of earlier runs.
  /// Each item has its last training row here, as it was before preprocessing. The user's columns are blank.
  Rows rows;
};

/// Makes the columns of a side the same in all rows, and their lists short.
void clear_side(const Schema& schema, Side side, Rows& rows);

}  // namespace shoal
