#pragma once

#include <memory>
#include <vector>

#include "base/range.h"
#include "data/rows.h"
#include "embedding/lookup.h"
#include "model/frozen_model.h"

namespace shoal {

/// Divides the keys of rows among a model's tables, and makes the tiles of rows whose keys have been looked up there.
class TileMaker {
 public:
  explicit TileMaker(const FrozenModel& model);

  /// Returns one table's keys of the `rows` in `range`. They last until the next call.
  std::span<const std::uint64_t> keys(const Rows& rows, Range range, std::size_t table);
  /// Returns, for each key that a row has in one table, the key that its field's rare and unseen ids share.
  std::span<const std::uint64_t> unknown_keys(std::size_t table) const { return tables_[table].unknown_keys; }

  /// Returns the tile of `rows` in `range`, which lasts until the next is made. Each table's lookup holds its `keys` of
  /// the rows from `lookup_start` on.
  Tile make(const Rows& rows, Range range, std::span<const Lookup* const> lookups, std::size_t lookup_start);

 private:
  /// The fields of one table, and their slots in the present tile.
  struct Table {
    TableInput input(const Rows& rows, Range range, const Lookup& lookup, std::size_t lookup_start);

    std::vector<Field> fields;
    std::vector<std::uint64_t> unknown_keys;
    std::vector<std::uint32_t> slots;
    std::vector<std::uint32_t> list_slots;
    std::vector<std::uint32_t> list_starts;
  };

  std::vector<Table> tables_;
  std::vector<TableInput> inputs_;
  Buffer<std::uint64_t> keys_;
};

/// Scores preprocessed rows with a built-in model, on one thread. It borrows the model, the weights and the tables.
class Scorer {
 public:
  explicit Scorer(const FrozenModel& model);
  /// Scores with `weights` and `tables` in place of the model's own.
  Scorer(const FrozenModel& model, const float* weights, std::vector<const EmbeddingTable*> tables);

  /// Writes the scores of `rows`, which are preprocessed.
  void score(const Rows& rows, float* scores);

 private:
  const FrozenModel& model_;
  LinkFunction link_;
  const float* weights_;
  std::vector<const EmbeddingTable*> tables_;
  std::unique_ptr<NetworkRunner> runner_;
  TileMaker tiles_;
  std::vector<Lookup> lookups_;
  std::vector<const Lookup*> lookup_addresses_;
};

}  // namespace shoal
