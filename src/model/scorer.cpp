#include "model/scorer.h"

#include "base/cpu.h"

namespace shoal {

Tile make_tile(const Rows& rows, Range range, const Lookup& lookup, std::size_t lookup_start) {
  return {
      .dense = {rows.dense.data() + range.begin * rows.dense_width, range.size(), rows.dense_width, rows.dense_width},
      .slots = lookup.slots().data() + (range.begin - lookup_start) * rows.key_width,
      .keys = rows.keys.data() + range.begin * rows.key_width,
      .table_rows = lookup.weights()};
}

Scorer::Scorer(const FrozenModel& model, const float* weights, const EmbeddingTable& table)
    : link_(model.link),
      weights_(weights),
      table_(table),
      models_table_(model.table),
      unknown_keys_(model.schema.unknown_keys()),
      runner_(model.network->make_runner(Precision::kFp32)) {}

void Scorer::score(const Rows& rows, float* scores) {
  const FlushDenormals flush;
  // The more rows are looked up together, the more of their ids repeat.
  constexpr std::size_t kLookupRows = 4 * Tile::kMostRows;
  for (std::size_t start = 0; start < rows.size(); start += kLookupRows) {
    const std::size_t end = std::min(start + kLookupRows, rows.size());
    lookup_.fetch_for_scoring(table_, {rows.keys.data() + start * rows.key_width, (end - start) * rows.key_width},
                              unknown_keys_);
    for (std::size_t first = start; first < end; first += Tile::kMostRows)
      runner_->forward(weights_, make_tile(rows, {first, std::min(first + Tile::kMostRows, end)}, lookup_, start),
                       scores + first);
  }
  models_table_.throw_if_changed();
  for (std::size_t row = 0; row < rows.size(); ++row) scores[row] = link_.score(scores[row]);
}

}  // namespace shoal
