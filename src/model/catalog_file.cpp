#include "model/catalog_file.h"

#include <fmt/format.h>

#include "base/text.h"
#include "shoal/error.h"

namespace shoal {
namespace {

constexpr const char* kCatalogFile = "catalogue.safetensors";

}  // namespace

Json write_catalog(const ItemCatalog& catalog, const ModelWriter& writer) {
  const Rows& rows = catalog.rows;
  const std::size_t items = catalog.size();
  std::vector<std::uint64_t> list_ends;
  std::vector<std::uint64_t> list_ids;
  for (std::size_t at = 0; at < items * rows.list_width; ++at) {
    std::ranges::copy(rows.list(at / rows.list_width, at % rows.list_width), std::back_inserter(list_ids));
    list_ends.push_back(list_ids.size());
  }
  const std::string_view text = catalog.ids.bytes();
  std::vector<TensorView> tensors = {{"counts", {items}, std::span(catalog.counts)},
                                     {"keys", {items, rows.key_width}, std::span<const std::uint64_t>(rows.keys)},
                                     {"list_ends", {items, rows.list_width}, std::span<const std::uint64_t>(list_ends)},
                                     {"list_keys", {list_ids.size()}, std::span<const std::uint64_t>(list_ids)},
                                     {"ends", {items}, catalog.ids.ends()},
                                     {"dense", {items, rows.dense_width}, std::span<const float>(rows.dense)},
                                     {"text", {text.size()}, "U8", 1}};
  tensors.back().bytes = text;
  Json entry = writer.write(kCatalogFile, tensors);
  entry.update({{"rows", items}, {"ids", list_ids.size()}, {"bytes", text.size()}});
  return entry;
}

CatalogFile::CatalogFile(const Json& entry)
    : checksum_(checksum_of(entry)), items_(entry.at("rows")), list_ids_(entry.at("ids")), bytes_(entry.at("bytes")) {}

ItemCatalog CatalogFile::load(const fs::path& folder, const Schema& schema) const {
  const SafetensorsFile file(folder / kCatalogFile, checksum_);
  const auto require_whole = [&](bool holds) {
    if (!holds)
      throw InputError(
          fmt::format("{}: the file is damaged: its items are out of place.", shown(folder / kCatalogFile)));
  };
  const std::span<const std::uint64_t> counts = file.integers("counts", {items_});
  ItemCatalog catalog{.counts = {counts.begin(), counts.end()}, .rows = Rows(schema.shape())};
  Rows& rows = catalog.rows;
  const std::span<const std::uint64_t> keys = file.integers("keys", {items_, rows.key_width});
  const std::span<const float> dense = file.floats("dense", {items_, rows.dense_width});
  const std::span<const std::uint64_t> list_ends = file.integers("list_ends", {items_, rows.list_width});
  const std::span<const std::uint64_t> list_keys = file.integers("list_keys", {list_ids_});
  rows.resize(items_);
  std::ranges::fill(rows.labels, 0.0F);
  std::ranges::copy(keys, rows.keys.begin());
  std::ranges::copy(dense, rows.dense.begin());
  for (std::size_t at = 0, start = 0; at < list_ends.size(); start = list_ends[at++]) {
    require_whole(start < list_ends[at] && list_ends[at] <= std::min(list_ids_, start + Column::kMostSlots));
    rows.set_list(at / rows.list_width, at % rows.list_width, list_keys.subspan(start, list_ends[at] - start));
  }
  const std::span<const std::uint64_t> ends = file.integers("ends", {items_});
  const std::string_view text = file.text("text", bytes_);
  const Field id = schema.id_of(Side::kItem);
  for (std::size_t item = 0, start = 0; item < items_; start = ends[item++]) {
    require_whole(start <= ends[item] && ends[item] <= bytes_);
    catalog.ids.add(id.keys_in(rows, item)[0], text.substr(start, ends[item] - start));
  }
  require_whole(catalog.size() == items_ && items_ > 0);
  return catalog;
}

}  // namespace shoal
