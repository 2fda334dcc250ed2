#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "base/range.h"
#include "data/schema.h"
#include "embedding/lookup.h"
#include "model/frozen_model.h"
#include "operators/tile.h"

namespace shoal {

/// The keys that some rows have in one embedding table: first the single ids, row by row, and then the lists. A
/// `Lookup` of them has its slots in the same order, in which tiles read them in place.
class TableKeys {
 public:
  /// Returns one for each of a model's tables. They borrow from the model.
  static std::vector<TableKeys> all_of(const FrozenModel& model);
  /// Does the same for a graph whose `inputs` are these `fields`.
  static std::vector<TableKeys> all_of(const GraphInputs& inputs, const std::vector<Field>& fields);

  /// Returns the keys of the `rows` in `range`, which last until the next call. They are the rows' own if those need no
  /// arranging.
  std::span<const std::uint64_t> gather(const Rows& rows, Range range);
  /// Gathers the keys, and looks them up. An id that the table lacks gets the row that its field's unseen ids share.
  void look_up_for_scoring(const Rows& rows, Range range, const EmbeddingTable& table, Lookup& lookup);

  /// Returns the input of the tile that starts at `row`, from a lookup of the keys that were gathered last.
  TableInput input(const Lookup& lookup, std::size_t row) const;

  std::span<const std::size_t> singles() const { return singles_; }
  std::span<const std::size_t> lists() const { return lists_; }
  std::span<const std::uint64_t> unknown_keys() const { return unknown_keys_; }

 private:
  /// One of the table's fields in the graph of a captured module.
  struct Place {
    /// Returns the key of the table row for a row's id in this place.
    std::uint64_t key_in(const Rows& rows, std::size_t row) const;

    Field field;
    std::size_t slot = 0;
    std::uint64_t filler = 0;
    std::optional<std::uint64_t> missing;  ///< If this is set, a list of just this key is all padding.
    std::uint64_t unknown = 0;
    const KeyIndex* ids_of_last_index = nullptr;  ///< This is null if there are none.
  };

  void add_place(const CapturedModule& module, CapturedModule::Place place, const Field& field);
  /// Returns the place in `unknown_keys_` of the field that a gathered key belongs to.
  std::size_t field_at(std::size_t place) const;

  std::vector<std::size_t> singles_;         ///< The table's fields of single ids have these `Field::index`es.
  std::vector<std::size_t> lists_;           ///< Its fields of lists have these.
  std::vector<std::uint64_t> unknown_keys_;  ///< Each of the singles has one, and then each of the lists.
  std::vector<Place> places_;                ///< A captured module has one for each of the singles.
  bool are_all_keys_ = true;                 ///< Whether the singles are a row's first keys, as they lie there.

  Range range_;
  Buffer<std::uint64_t> keys_;
  Buffer<std::uint32_t> list_starts_;  ///< These are the places in `keys_` where each list starts, and the last ends.
};

/// Returns how many of these rows a tile should hold at most. Long lists make tiles shorter, to bound the workspace.
std::size_t most_tile_rows(const ExecutionPlan& plan, const Rows& rows);

/// Returns the tile of `rows` in `range`. Each table has its `keys` and their lookup. The tile borrows `inputs`.
Tile make_tile(const Rows& rows, Range range, std::span<const TableKeys> keys, std::span<const Lookup* const> lookups,
               std::vector<TableInput>& inputs);

}  // namespace shoal
