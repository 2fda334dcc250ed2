#include "model/scorer.h"

#include "base/cpu.h"
#include "data/column_keys.h"

namespace shoal {

TileMaker::TileMaker(const FrozenModel& model)
    : tables_(model.network->graph().inputs().tables.size()), inputs_(tables_.size()) {
  const std::vector<Field> fields = model.schema.fields();
  for (std::size_t i = 0; i < fields.size(); ++i) {
    Table& table = tables_[model.network->graph().inputs().fields[i].table];
    table.fields.push_back(fields[i]);
    table.unknown_keys.insert(table.unknown_keys.end(), fields[i].slots, ColumnKeys(fields[i].table).unknown());
  }
}

std::span<const std::uint64_t> TileMaker::keys(const Rows& rows, Range range, std::size_t table) {
  if (tables_.size() == 1) return {rows.keys.data() + range.begin * rows.key_width, range.size() * rows.key_width};
  keys_.resize(range.size() * unknown_keys(table).size());
  std::uint64_t* next = keys_.data();
  for (std::size_t row = range.begin; row < range.end; ++row) {
    for (const Field& field : tables_[table].fields)
      next = std::copy_n(&rows.keys[row * rows.key_width + field.first], field.slots, next);
  }
  return keys_;
}

TableInput TileMaker::Table::input(const Rows& rows, Range range, const Lookup& lookup, std::size_t lookup_start) {
  const std::uint32_t* next = lookup.slots().data() + (range.begin - lookup_start) * unknown_keys.size();
  if (unknown_keys.size() == fields.size()) return {lookup.weights(), next};
  slots.clear();
  list_slots.clear();
  list_starts.assign(1, 0);
  for (std::size_t row = range.begin; row < range.end; ++row) {
    for (const Field& field : fields) {
      const std::uint64_t* keys = &rows.keys[row * rows.key_width + field.first];
      const auto count = std::find(keys + 1, keys + field.slots, kPadding) - keys;
      std::copy_n(next, count, std::back_inserter(field.slots > 1 ? list_slots : slots));
      if (field.slots > 1) list_starts.push_back(static_cast<std::uint32_t>(list_slots.size()));
      next += field.slots;
    }
  }
  return {lookup.weights(), slots.data(), list_slots.data(), list_starts.data()};
}

Tile TileMaker::make(const Rows& rows, Range range, std::span<const Lookup* const> lookups, std::size_t lookup_start) {
  for (std::size_t i = 0; i < tables_.size(); ++i)
    inputs_[i] = tables_[i].input(rows, range, *lookups[i], lookup_start);
  return {
      .dense = {rows.dense.data() + range.begin * rows.dense_width, range.size(), rows.dense_width, rows.dense_width},
      .tables = inputs_};
}

Scorer::Scorer(const FrozenModel& model) : Scorer(model, model.weights.data(), {}) {
  for (const FrozenTable& table : model.tables) tables_.push_back(&table);
}

Scorer::Scorer(const FrozenModel& model, const float* weights, std::vector<const EmbeddingTable*> tables)
    : model_(model),
      link_(model.link),
      weights_(weights),
      tables_(std::move(tables)),
      runner_(std::make_unique<NetworkRunner>(*model.network, Precision::kFp32)),
      tiles_(model),
      lookups_(model.network->graph().inputs().tables.size()) {
  for (const Lookup& lookup : lookups_) lookup_addresses_.push_back(&lookup);
}

void Scorer::score(const Rows& rows, float* scores) {
  const FlushDenormals flush;
  // The more rows are looked up together, the more of their ids repeat.
  constexpr std::size_t kLookupRows = 4 * Tile::kMostRows;
  for (std::size_t start = 0; start < rows.size(); start += kLookupRows) {
    const std::size_t end = std::min(start + kLookupRows, rows.size());
    for (std::size_t i = 0; i < tables_.size(); ++i)
      lookups_[i].fetch_for_scoring(*tables_[i], tiles_.keys(rows, {start, end}, i), tiles_.unknown_keys(i));
    for (std::size_t first = start; first < end; first += Tile::kMostRows)
      runner_->forward(weights_,
                       tiles_.make(rows, {first, std::min(first + Tile::kMostRows, end)}, lookup_addresses_, start),
                       scores + first);
  }
  model_.throw_if_changed();
  for (std::size_t row = 0; row < rows.size(); ++row) scores[row] = link_.score(scores[row]);
}

}  // namespace shoal
