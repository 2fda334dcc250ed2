#include "model/scorer.h"

#include "base/cpu.h"
#include "data/column_keys.h"

namespace shoal {

TileMaker::TileMaker(const Schema& schema) : fields_(schema.fields()), has_lists_(schema.count(Role::kMulti) > 0) {}

Tile TileMaker::make(const Rows& rows, Range range, const Lookup& lookup, std::size_t lookup_start) {
  const std::uint32_t* slots = lookup.slots().data() + (range.begin - lookup_start) * rows.key_width;
  table_ = {lookup.weights(), slots};
  if (has_lists_) {
    slots_.clear();
    list_slots_.clear();
    list_starts_.assign(1, 0);
    for (std::size_t row = range.begin; row < range.end; ++row, slots += rows.key_width) {
      for (const Field& field : fields_) {
        const std::uint64_t* keys = &rows.keys[row * rows.key_width + field.first];
        const auto count = std::find(keys + 1, keys + field.slots, kPadding) - keys;
        std::copy_n(slots + field.first, count, std::back_inserter(field.slots > 1 ? list_slots_ : slots_));
        if (field.slots > 1) list_starts_.push_back(static_cast<std::uint32_t>(list_slots_.size()));
      }
    }
    table_ = {lookup.weights(), slots_.data(), list_slots_.data(), list_starts_.data()};
  }
  return {
      .dense = {rows.dense.data() + range.begin * rows.dense_width, range.size(), rows.dense_width, rows.dense_width},
      .tables = {&table_, 1}};
}

Scorer::Scorer(const FrozenModel& model, const float* weights, const EmbeddingTable& table)
    : link_(model.link),
      weights_(weights),
      table_(table),
      models_table_(model.table),
      unknown_keys_(model.schema.unknown_keys()),
      runner_(std::make_unique<NetworkRunner>(*model.network, Precision::kFp32)),
      tiles_(model.schema) {}

void Scorer::score(const Rows& rows, float* scores) {
  const FlushDenormals flush;
  // The more rows are looked up together, the more of their ids repeat.
  constexpr std::size_t kLookupRows = 4 * Tile::kMostRows;
  for (std::size_t start = 0; start < rows.size(); start += kLookupRows) {
    const std::size_t end = std::min(start + kLookupRows, rows.size());
    lookup_.fetch_for_scoring(table_, {rows.keys.data() + start * rows.key_width, (end - start) * rows.key_width},
                              unknown_keys_);
    for (std::size_t first = start; first < end; first += Tile::kMostRows)
      runner_->forward(weights_, tiles_.make(rows, {first, std::min(first + Tile::kMostRows, end)}, lookup_, start),
                       scores + first);
  }
  models_table_.throw_if_changed();
  for (std::size_t row = 0; row < rows.size(); ++row) scores[row] = link_.score(scores[row]);
}

}  // namespace shoal
