#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>

#include "base/random.h"
#include "kernels/matrix.h"

namespace shoal {

/// The inputs that decide which units dropout drops: the step's random numbers, and the place of each of the tile's
/// rows in the global batch.
struct DropoutSeeds {
  Random step;
  const std::uint32_t* places = nullptr;
};

/// The rows that were looked up in one embedding table, and the *slot* among them of each id of a tile. The table's
/// fields of single ids and its fields of lists are each counted in the order of the graph's fields.
struct TableInput {
  const float* rows = nullptr;
  const std::uint32_t* slots = nullptr;  ///< This is [the tile's rows, the table's fields of single ids].
  const std::uint32_t* list_slots = nullptr;
  /// With L fields of lists, list l of row r has the `list_slots` from `list_starts[r * L + l]` up to the next start.
  /// No list is empty.
  const std::uint32_t* list_starts = nullptr;
};

/// The input of one forward and backward pass: a few hundred rows, which go through all operators while they are in the
/// cache. With batch normalization, a tile is all that a thread has of the batch. Under the listwise loss, it has
/// whole groups, however large.
struct Tile {
  static constexpr std::size_t kMostRows = 512;

  std::size_t rows() const { return dense.rows; }

  kernels::ConstMatrix dense;  ///< These are the tile's dense values, preprocessed.
  std::span<const TableInput> tables;
  std::optional<DropoutSeeds> noise;  ///< This is set only in training.
  /// This promises that the weights are those of the runner's last forward pass, so that its packed copies still hold.
  bool has_same_weights = false;
  /// In the first tile, a backward pass overwrites the gradients of the layout's `matrices`, which spares filling them
  /// with zeros.
  bool is_first = false;
  /// If this is set, a backward pass may call it to say that it is done with the gradients from that offset on.
  std::function<void(std::size_t)> on_gradients;
  /// This replaces values with their sums over all tiles of the batch, which all call it together. It is unset if the
  /// batch has only this tile.
  std::function<void(std::span<double>)> sum_over_batch;
  /// In scoring, this says that some inputs are likely to be the same in all rows. What depends only on those is then
  /// computed once.
  bool has_shared_inputs = false;
};

}  // namespace shoal
