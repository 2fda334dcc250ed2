#include "model/scorer.h"

#include "base/cpu.h"

namespace shoal {

Scorer::Scorer(const FrozenModel& model, Precision precision, const Tower* tower)
    : Scorer(model, model.weights.data(), {}, precision, tower) {
  is_frozen_ = true;
  for (const FrozenTable& table : model.tables) tables_.push_back(&table);
}

Scorer::Scorer(const FrozenModel& model, const float* weights, std::vector<const EmbeddingTable*> tables,
               Precision precision, const Tower* tower)
    : model_(model),
      network_(tower != nullptr ? tower->network() : *model.network),
      weights_(weights),
      tables_(std::move(tables)),
      runner_(std::make_unique<NetworkRunner>(network_, precision)),
      keys_(tower != nullptr ? tower->make_keys() : TableKeys::all_of(model)),
      lookups_(keys_.size()) {
  for (const Lookup& lookup : lookups_) lookup_addresses_.push_back(&lookup);
}

void Scorer::score(const Rows& rows, Range range, float* scores, bool has_shared_inputs) {
  const FlushDenormals flush;
  has_same_weights_ &= is_frozen_;
  const std::size_t outputs = network_.graph().outputs();
  const std::size_t tile_rows = most_tile_rows(network_.plan(), rows);
  // The more rows are looked up together, the more of their ids repeat.
  const std::size_t lookup_rows = 4 * tile_rows;
  for (std::size_t start = range.begin; start < range.end; start += lookup_rows) {
    const std::size_t end = std::min(start + lookup_rows, range.end);
    for (std::size_t i = 0; i < tables_.size(); ++i)
      keys_[i].look_up_for_scoring(rows, {start, end}, *tables_[i], lookups_[i]);
    for (std::size_t first = start; first < end; first += tile_rows) {
      Tile tile = make_tile(rows, {first, std::min(first + tile_rows, end)}, keys_, lookup_addresses_, inputs_);
      tile.has_same_weights = has_same_weights_;
      tile.has_shared_inputs = has_shared_inputs;
      runner_->forward(weights_, tile, scores + (first - range.begin) * outputs);
      has_same_weights_ = true;
    }
  }
  model_.throw_if_changed();
  to_scores(model_.heads, {scores, range.size() * outputs});
}

}  // namespace shoal
