#pragma once

#include <memory>
#include <vector>

#include "data/rows.h"
#include "embedding/lookup.h"
#include "model/frozen_model.h"
#include "model/tower.h"

namespace shoal {

/// Scores preprocessed rows with a built-in model, on one thread. It borrows the model, the weights and the tables.
class Scorer {
 public:
  /// With a `tower`, which it borrows too, the scores of a row are that tower's vector.
  explicit Scorer(const FrozenModel& model, Precision precision = Precision::kFp32, const Tower* tower = nullptr);
  /// Scores with `weights` and `tables` in place of the model's own. They may change between calls of `score`.
  Scorer(const FrozenModel& model, const float* weights, std::vector<const EmbeddingTable*> tables,
         Precision precision = Precision::kFp32, const Tower* tower = nullptr);

  /// Writes the scores of `rows`, which are preprocessed, as [rows, outputs].
  void score(const Rows& rows, float* scores) { score(rows, {0, rows.size()}, scores); }
  /// Does the same for the rows in `range`, of which the first has the first scores. `has_shared_inputs` is as
  /// in a `Tile`.
  void score(const Rows& rows, Range range, float* scores, bool has_shared_inputs = false);

 private:
  const FrozenModel& model_;
  const Network& network_;
  const float* weights_;
  bool is_frozen_ = false;
  bool has_same_weights_ = false;  ///< The runner has seen the weights as they are now.
  std::vector<const EmbeddingTable*> tables_;
  std::unique_ptr<NetworkRunner> runner_;
  std::vector<TableKeys> keys_;
  std::vector<Lookup> lookups_;
  std::vector<const Lookup*> lookup_addresses_;
  std::vector<TableInput> inputs_;
};

}  // namespace shoal
