#include "model/table_keys.h"

#include <algorithm>

#include "data/column_keys.h"

namespace shoal {

std::vector<TableKeys> TableKeys::all_of(const FrozenModel& model) {
  const auto& inputs = model.network->graph().inputs();
  const std::vector<Field> fields = model.schema.fields();
  const CapturedModule* module = model.captured.get();
  if (module == nullptr) return all_of(inputs, fields);
  std::vector<TableKeys> tables(inputs.tables.size());
  for (std::size_t i = 0; i < module->places.size(); ++i)
    tables[inputs.fields[i].table].add_place(*module, module->places[i], fields[module->places[i].field]);
  return tables;
}

std::vector<TableKeys> TableKeys::all_of(const GraphInputs& inputs, const std::vector<Field>& fields) {
  std::vector<TableKeys> tables(inputs.tables.size());
  for (const bool is_list : {false, true}) {
    for (std::size_t i = 0; i < fields.size(); ++i) {
      if (fields[i].is_list() != is_list) continue;
      TableKeys& table = tables[inputs.fields[i].table];
      (is_list ? table.lists_ : table.singles_).push_back(fields[i].index);
      table.unknown_keys_.push_back(ColumnKeys(fields[i].table).unknown());
    }
  }
  return tables;
}

void TableKeys::add_place(const CapturedModule& module, CapturedModule::Place place, const Field& field) {
  const ColumnKeys keys(field.table);
  const CapturedModule::Filler& filler = module.fillers[place.field];
  const bool has_shared_index = !module.ids_of_last_index.empty() && module.ids_of_last_index[place.field].size() > 0;
  places_.push_back({field, place.slot, filler.key, filler.index ? std::optional(keys.missing()) : std::nullopt,
                     keys.unknown(), has_shared_index ? &module.ids_of_last_index[place.field] : nullptr});
  are_all_keys_ &= !field.is_list() && !has_shared_index && field.index == singles_.size();
  singles_.push_back(field.index);
  unknown_keys_.push_back(keys.unknown());
}

std::uint64_t TableKeys::Place::key_in(const Rows& rows, std::size_t row) const {
  std::span<const std::uint64_t> keys = field.keys_in(rows, row);
  keys = keys.last(std::min(keys.size(), field.slots));
  if (field.is_list() && (slot >= keys.size() || keys[slot] == missing)) return filler;
  return ids_of_last_index != nullptr && ids_of_last_index->find(keys[slot]) != KeyIndex::kAbsent ? unknown
                                                                                                  : keys[slot];
}

std::span<const std::uint64_t> TableKeys::gather(const Rows& rows, Range range) {
  range_ = range;
  const std::size_t singles = range.size() * singles_.size();
  if (are_all_keys_ && lists_.empty() && singles_.size() == rows.key_width)
    return {rows.keys.data() + range.begin * rows.key_width, singles};
  keys_.resize(singles);
  list_starts_.resize(range.size() * lists_.size() + 1);
  std::uint32_t* start = list_starts_.data();
  *start = static_cast<std::uint32_t>(singles);
  for (std::size_t row = range.begin, next = 0; row < range.end; ++row) {
    for (const Place& place : places_) keys_[next++] = place.key_in(rows, row);
    if (!places_.empty()) continue;
    for (const std::size_t index : singles_) keys_[next++] = rows.keys[row * rows.key_width + index];
    for (const std::size_t index : lists_) {
      keys_.append(rows.list(row, index));
      *++start = static_cast<std::uint32_t>(keys_.size());
    }
  }
  return keys_;
}

std::size_t TableKeys::field_at(std::size_t place) const {
  if (place < range_.size() * singles_.size()) return place % singles_.size();
  const auto list = static_cast<std::size_t>(std::ranges::upper_bound(list_starts_, place) - list_starts_.begin()) - 1;
  return singles_.size() + list % lists_.size();
}

void TableKeys::look_up_for_scoring(const Rows& rows, Range range, const EmbeddingTable& table, Lookup& lookup) {
  lookup.fetch_for_scoring(table, gather(rows, range), unknown_keys_,
                           [this](std::size_t place) { return field_at(place); });
}

TableInput TableKeys::input(const Lookup& lookup, std::size_t row) const {
  const std::uint32_t* slots = lookup.slots().data();
  const std::size_t before = row - range_.begin;
  return {lookup.weights(), slots + before * singles_.size(), slots, list_starts_.data() + before * lists_.size()};
}

std::size_t most_tile_rows(const ExecutionPlan& plan, const Rows& rows) {
  constexpr std::size_t kIdsInATile = 32768;
  std::size_t ids = 1;
  for (const KeyRange& list : rows.lists) ids += list.size;
  return std::clamp<std::size_t>(kIdsInATile * rows.size() / ids, 1, plan.most_tile_rows());
}

Tile make_tile(const Rows& rows, Range range, std::span<const TableKeys> keys, std::span<const Lookup* const> lookups,
               std::vector<TableInput>& inputs) {
  inputs.resize(keys.size());
  for (std::size_t i = 0; i < keys.size(); ++i) inputs[i] = keys[i].input(*lookups[i], range.begin);
  return {
      .dense = {rows.dense.data() + range.begin * rows.dense_width, range.size(), rows.dense_width, rows.dense_width},
      .tables = inputs};
}

}  // namespace shoal
