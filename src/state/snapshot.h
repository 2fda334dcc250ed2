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

struct SavedTensor {
  std::string name;
  Shape shape;  ///< The first extent counts the vectors: the weights, and then each of the optimizer's.
  std::vector<float> values;
};

struct SavedTable {
  std::string name;
  std::size_t width = 0;
  std::size_t vectors = 1;            ///< In a row, as for a tensor.
  std::optional<std::uint64_t> seed;  ///< Of the weights of new rows.
  /// Gives the rows that are on this host, if it is set. Of two with one key, the later counts.
  std::function<void(ReadMode, const PageSink&)> read;
  std::size_t extra = 0;    ///< Values in a row after the vectors.
  bool loses_rows = false;  ///< Then its changes do not tell all.

  std::size_t row_size() const { return width * vectors + extra; }
};

/// A model in training, between two steps. It does not tell how many workers trained it, or under which strategy.
struct Snapshot {
  std::uint64_t steps = 0;
  std::vector<SavedTensor> layers;
  std::vector<SavedTable> tables;
  std::vector<std::string> learners;  ///< What only the workers knew: a safetensors file from each, or none.

  /// A trained model as the start of a run, without the optimizer's state.
  static Snapshot of(const std::shared_ptr<const FrozenModel>& model);
  /// All but the tables' rows.
  void write(Writer& message) const;
  static Snapshot read(Reader& message);
};

/// That of a built-in model's one table.
constexpr const char* kBuiltinTable = "table";

}  // namespace shoal
