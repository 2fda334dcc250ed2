#include "model/scorer.h"

#include "base/cpu.h"

namespace shoal {

Scorer::Scorer(const FrozenModel& model, Precision precision) : Scorer(model, model.weights.data(), {}, precision) {
  is_frozen_ = true;
  for (const FrozenTable& table : model.tables) tables_.push_back(&table);
}

Scorer::Scorer(const FrozenModel& model, const float* weights, std::vector<const EmbeddingTable*> tables,
               Precision precision)
    : model_(model),
      heads_(model.heads),
      weights_(weights),
      tables_(std::move(tables)),
      runner_(std::make_unique<NetworkRunner>(*model.network, precision)),
      keys_(TableKeys::all_of(model)),
      lookups_(keys_.size()) {
  for (const Lookup& lookup : lookups_) lookup_addresses_.push_back(&lookup);
}

void Scorer::score(const Rows& rows, float* scores) {
  const FlushDenormals flush;
  has_same_weights_ &= is_frozen_;
  const std::size_t tile_rows = most_tile_rows(model_.network->plan(), rows);
  // The more rows are looked up together, the more of their ids repeat.
  const std::size_t lookup_rows = 4 * tile_rows;
  for (std::size_t start = 0; start < rows.size(); start += lookup_rows) {
    const std::size_t end = std::min(start + lookup_rows, rows.size());
    for (std::size_t i = 0; i < tables_.size(); ++i)
      keys_[i].look_up_for_scoring(rows, {start, end}, *tables_[i], lookups_[i]);
    for (std::size_t first = start; first < end; first += tile_rows) {
      Tile tile = make_tile(rows, {first, std::min(first + tile_rows, end)}, keys_, lookup_addresses_, inputs_);
      tile.has_same_weights = has_same_weights_;
      runner_->forward(weights_, tile, scores + first * count_outputs(heads_));
      has_same_weights_ = true;
    }
  }
  model_.throw_if_changed();
  to_scores(heads_, {scores, rows.size() * count_outputs(heads_)});
}

}  // namespace shoal
