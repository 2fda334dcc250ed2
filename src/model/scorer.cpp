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

Scorer::Scorer(const FrozenModel& model, const float* weights, const Table& table)
    : link_(model.link),
      weights_(weights),
      table_(table),
      unknown_keys_(model.schema.unknown_keys()),
      pass_(model.network->make_pass(Precision::kFp32)) {}

void Scorer::score(const Rows& rows, float* scores) {
  const FlushDenormals flush;
  for (std::size_t first = 0; first < rows.size(); first += Tile::kMostRows) {
    const Range part{first, std::min(first + Tile::kMostRows, rows.size())};
    lookup_.fetch_for_scoring(table_, {rows.keys.data() + first * rows.key_width, part.size() * rows.key_width},
                              unknown_keys_);
    pass_->forward(weights_, make_tile(rows, part, lookup_, first), scores + first);
  }
  for (std::size_t row = 0; row < rows.size(); ++row) scores[row] = link_.score(scores[row]);
}

}  // namespace shoal
