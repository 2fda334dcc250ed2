#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "base/safetensors.h"
#include "base/wire.h"
#include "embedding/page.h"
#include "model/frozen_model.h"

namespace shoal {

/// One dense parameter in a snapshot, with its optimizer's state.
struct SavedTensor {
  std::string name;
  Shape shape;  ///< Its first extent counts the vectors: the weights, then each of the optimizer's.
  std::vector<float> values;
};

/// One embedding table in a snapshot: the layout of its rows, and a function that reads them.
struct SavedTable {
  std::string name;
  std::size_t width = 0;
  std::size_t vectors = 1;            ///< The vectors in a row: the weights, then each of the optimizer's.
  std::optional<std::uint64_t> seed;  ///< The seed of the weights of new rows.
  /// Passes on the rows that are on this host, and is empty if there are none. Of two rows with one key, the later
  /// counts.
  std::function<void(ReadMode, const PageSink&)> read;
  std::size_t extra = 0;  ///< The number of values in a row after the vectors.
  /// Whether rows can be evicted, so that the changed rows alone do not bring a copy up to date.
  bool loses_rows = false;

  std::size_t row_size() const { return width * vectors + extra; }
};

/// The whole state of a model in training, between two steps. It does not depend on the number of workers or on the
/// strategy.
struct Snapshot {
  std::uint64_t steps = 0;
  std::vector<SavedTensor> layers;
  std::vector<SavedTable> tables;
  /// The state that only the workers hold, as a safetensors file from each. It may be empty.
  std::vector<std::string> worker_states;
  /// Whether the offsets of a moving average follow the optimizers' state, in the layers and in the tables' rows.
  bool has_average = false;

  /// Returns a trained model as the start of a run, without optimizer state.
  static Snapshot of(const std::shared_ptr<const FrozenModel>& model);
  /// Writes what the other hosts need to restore the snapshot, but for the tables' rows.
  void write(Writer& message) const;
  static Snapshot read(Reader& message);
};

/// Returns the name of a built-in model's table: "table", "table.1" and so on.
std::string builtin_table_name(std::size_t table);

}  // namespace shoal
