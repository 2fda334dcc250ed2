#pragma once

#include <memory>
#include <vector>

#include "base/range.h"
#include "data/rows.h"
#include "embedding/lookup.h"
#include "model/frozen_model.h"

namespace shoal {

/// Returns the tile of `rows` in `range`. `lookup` holds the keys of the rows from `lookup_start` on.
Tile make_tile(const Rows& rows, Range range, const Lookup& lookup, std::size_t lookup_start);

/// Scores preprocessed rows with a built-in model, on one thread. It borrows the model, the weights and the table.
class Scorer {
 public:
  explicit Scorer(const FrozenModel& model) : Scorer(model, model.weights.data(), model.table) {}
  /// Scores with `weights` and `table` in place of the model's own.
  Scorer(const FrozenModel& model, const float* weights, const EmbeddingTable& table);

  /// Writes the scores of `rows`, which are preprocessed.
  void score(const Rows& rows, float* scores);

 private:
  LinkFunction link_;
  const float* weights_;
  const EmbeddingTable& table_;
  const FrozenTable& models_table_;
  std::vector<std::uint64_t> unknown_keys_;
  std::unique_ptr<NetworkRunner> runner_;
  Lookup lookup_;
};

}  // namespace shoal
