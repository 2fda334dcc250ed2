#include "model/scorer.h"

#include "base/cpu.h"

namespace shoal {

Scorer::Scorer(const FrozenModel& model) : Scorer(model, model.weights.data(), {}) {
  for (const FrozenTable& table : model.tables) tables_.push_back(&table);
}

Scorer::Scorer(const FrozenModel& model, const float* weights, std::vector<const EmbeddingTable*> tables)
    : model_(model),
      heads_(model.heads),
      weights_(weights),
      tables_(std::move(tables)),
      runner_(std::make_unique<NetworkRunner>(*model.network, Precision::kFp32)),
      keys_(TableKeys::all_of(model)),
      lookups_(keys_.size()) {
  for (const Lookup& lookup : lookups_) lookup_addresses_.push_back(&lookup);
}

void Scorer::score(const Rows& rows, float* scores) {
  const FlushDenormals flush;
  // The more rows are looked up together, the more of their ids repeat.
  constexpr std::size_t kLookupRows = 4 * Tile::kMostRows;
  for (std::size_t start = 0; start < rows.size(); start += kLookupRows) {
    const std::size_t end = std::min(start + kLookupRows, rows.size());
    for (std::size_t i = 0; i < tables_.size(); ++i)
      keys_[i].look_up_for_scoring(rows, {start, end}, *tables_[i], lookups_[i]);
    for (std::size_t first = start; first < end; first += Tile::kMostRows)
      runner_->forward(
          weights_, make_tile(rows, {first, std::min(first + Tile::kMostRows, end)}, keys_, lookup_addresses_, inputs_),
          scores + first * count_outputs(heads_));
  }
  model_.throw_if_changed();
  to_scores(heads_, {scores, rows.size() * count_outputs(heads_)});
}

}  // namespace shoal
