#include "recommend/item_set.h"

#include <fmt/format.h>

#include <numeric>

#include "base/text.h"
#include "data/names.h"

namespace shoal {
namespace {

/// Returns the item's columns that come from the data and not from a join, besides the id.
std::vector<std::string> own_item_columns(const Schema& schema) {
  std::vector<std::string> names;
  for (const Column& column : schema.columns) {
    if (column.side == Side::kItem && !column.is_id && column.origin == Column::Origin::kFile)
      names.push_back(feature_of(column.name));
  }
  names.erase(std::unique(names.begin(), names.end()), names.end());
  return names;
}

/// Copies some columns of `block` to as many `rows`, from the row `first` on.
void copy_columns(const Schema& schema, const std::set<std::size_t>& columns, const Rows& block, std::size_t first,
                  Rows& rows) {
  for (const Field& field : schema.fields()) {
    for (std::size_t row = 0; columns.contains(field.column) && row < block.size(); ++row) {
      if (field.is_list()) {
        rows.set_list(first + row, field.index, field.keys_in(block, row));
      } else {
        field.keys_in(rows, first + row)[0] = field.keys_in(block, row)[0];
      }
    }
  }
  for (std::size_t column = 0, dense = 0; column < schema.columns.size(); ++column) {
    if (schema.columns[column].role != Role::kDense) continue;
    for (std::size_t row = 0; columns.contains(column) && row < block.size(); ++row)
      rows.dense[(first + row) * rows.dense_width + dense] = block.dense[row * rows.dense_width + dense];
    ++dense;
  }
}

}  // namespace

std::shared_ptr<const ItemCatalog> current_catalog(const FrozenModel& model, const Context& context) {
  const Joins* joins = model.preprocessor.joins.get();
  if (joins == nullptr) return model.catalog;
  const std::string id = model.schema.id_of(Side::kItem).name;
  std::set<std::size_t> joined;
  for (const JoinedTable& table : joins->tables) {
    std::set<std::size_t> own = table.columns_in(model.schema);
    if (equal_ignoring_case(table.key, id)) joined.merge(own);
  }
  if (joined.empty()) return model.catalog;

  // Only the ids are read, so the item's other columns count as the user's.
  Schema schema = model.schema;
  for (Column& column : schema.columns) {
    if (column.side && !column.is_id) column.side = Side::kUser;
  }
  const auto current =
      std::make_shared<ItemCatalog>(ItemCatalog{model.catalog->ids, model.catalog->counts, Rows(schema.shape())});
  current->rows.append(model.catalog->rows);
  std::vector<std::string> ids(current->size());
  for (std::size_t i = 0; i < ids.size(); ++i) ids[i] = current->ids.text(i);
  std::size_t first = 0;
  SideReader{schema, joins, Side::kItem, 1, {.cancelled = context.cancelled, .warn = context.warn}}.read(
      CellSource("the model's ids", {id}, std::move(ids)), [&](const Rows& block) {
        copy_columns(schema, joined, block, std::exchange(first, first + block.size()), current->rows);
      });
  return current;
}

ItemSet ItemSet::read(const Source& source, const SideReader& reader, const ItemCatalog* catalog) {
  const std::optional<Sample> sample = sample_of(source, reader.schema);
  if (!sample) throw_empty(source);
  const std::vector<std::string> own = own_item_columns(reader.schema);
  const NameIndex names(sample->names);
  const bool takes_stored =
      !own.empty() &&
      (sample->named ? std::ranges::none_of(own, [&](const std::string& name) { return names.find(name).has_value(); })
                     : sample->names.size() == 1);
  const Schema only_ids = with_only_ids(reader.schema);
  const SideReader of_ids{only_ids, nullptr, Side::kItem, reader.threads, reader.context, reader.cells};
  const Field id = (takes_stored ? of_ids : reader).schema.id_of(Side::kItem);

  const std::size_t width = 1 + reader.cells.size();
  std::vector<std::string> cells;
  Rows rows(reader.schema.shape());
  KeyIndex keys;
  std::vector<std::uint32_t> places;
  (takes_stored ? of_ids : reader).read(source, [&](const Rows& block) {
    for (std::size_t row = 0; row < block.size(); ++row) {
      const std::uint64_t key = id.keys_in(block, row)[0];
      if (key == ColumnKeys(id.table).missing() || keys.insert(key) < rows.size()) continue;
      places.push_back(catalog != nullptr ? catalog->ids.find(key) : KeyIndex::kAbsent);
      const std::span<const std::string> texts = std::span(block.texts).subspan(row * width, width);
      if (takes_stored && places.back() == KeyIndex::kAbsent) {
        throw InputError(fmt::format("{}: the model does not know the item {}, so it needs the column{} {} too.",
                                     source.name(), in_quotes(texts[0]), own.size() == 1 ? "" : "s", listed(own)));
      }
      rows.append(takes_stored ? catalog->rows : block, takes_stored ? places.back() : row);
      cells.insert(cells.end(), texts.begin(), texts.end());
    }
  });
  if (keys.size() == 0)
    throw InputError(fmt::format("{}: no row has an item in column {}.", source.name(), in_quotes(id.name)));

  std::vector<std::size_t> order(keys.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](std::size_t i) { return places[i]; });
  ItemSet items{.rows = Rows(rows.shape())};
  for (const std::size_t i : order) {
    const std::span<std::string> texts = std::span(cells).subspan(i * width, width);
    items.ids.add(keys.keys()[i], texts[0]);
    items.rows.append(rows, i);
    std::ranges::move(texts.subspan(1), std::back_inserter(items.cells));
  }
  return items;
}

}  // namespace shoal
