#pragma once

#include "model/frozen_model.h"
#include "recommend/side_reader.h"

namespace shoal {

/// Returns a retrieval model's catalogue with what its tables now say of each item. They may be newer than it.
std::shared_ptr<const ItemCatalog> current_catalog(const FrozenModel& model, const Context& context);

/// The items to choose from, numbered from the most frequent in training on, and then in the order of their source.
struct ItemSet {
  /// Reads the distinct items of a source. If that lacks all of the item's own columns, the `catalog` gives those.
  static ItemSet read(const Source& source, const SideReader& reader, const ItemCatalog* catalog);

  std::size_t size() const { return ids.size(); }

  Dictionary ids;
  Rows rows;                         ///< Each item has its row here, joined but not preprocessed.
  std::vector<std::string> cells{};  ///< These are the reader's `cells`, item after item.
};

}  // namespace shoal
