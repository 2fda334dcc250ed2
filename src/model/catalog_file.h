#pragma once

#include "model/manifest.h"
#include "prepare/item_catalog.h"

// These store the catalogue of a retrieval model in its folder.

namespace shoal {

/// Writes the file, and returns its entry for the manifest.
Json write_catalog(const ItemCatalog& catalog, const ModelWriter& writer);

/// The sizes and the checksum that a manifest lists for the file of its catalogue.
class CatalogFile {
 public:
  explicit CatalogFile(const Json& entry);
  ItemCatalog load(const fs::path& folder, const Schema& schema) const;

 private:
  std::uint64_t checksum_;
  std::size_t items_;
  std::size_t list_ids_;
  std::size_t bytes_;
};

}  // namespace shoal
