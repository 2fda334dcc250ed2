#pragma once

#include <memory>
#include <vector>

#include "base/range.h"
#include "data/rows.h"
#include "embedding/lookup.h"
#include "model/frozen_model.h"

namespace shoal {

/// Makes the tiles of rows whose keys have been looked up. A tile lasts until the next is made.
class TileMaker {
 public:
  explicit TileMaker(const Schema& schema);

  /// Returns the tile of `rows` in `range`. `lookup` holds the keys of the rows from `lookup_start` on.
  Tile make(const Rows& rows, Range range, const Lookup& lookup, std::size_t lookup_start);

 private:
  std::vector<Field> fields_;
  bool has_lists_;
  TableInput table_;
  std::vector<std::uint32_t> slots_;
  std::vector<std::uint32_t> list_slots_;
  std::vector<std::uint32_t> list_starts_;
};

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
  TileMaker tiles_;
  Lookup lookup_;
};

}  // namespace shoal
