#pragma once

#include <algorithm>
#include <memory>
#include <nlohmann/json.hpp>
#include <vector>

#include "data/dictionary.h"
#include "data/schema.h"
#include "embedding/frozen_table.h"
#include "model/captured_module.h"
#include "model/heads.h"
#include "operators/network.h"
#include "prepare/item_catalog.h"
#include "prepare/preprocessor.h"

namespace shoal {

/// Says how far a model's folder has come: the updates that follow its manifest, and the checksum of the last of them,
/// or else of the manifest.
struct ModelVersion {
  std::uint64_t checksum = 0;
  std::uint64_t updates = 0;
};

/// A trained built-in model or captured module, with all that it takes to predict from raw rows: columns,
/// preprocessing, network and weights.
struct FrozenModel {
  /// Returns whether a table has a row for `key`.
  bool has_row(std::uint64_t key) const {
    return std::ranges::any_of(tables, [key](const FrozenTable& table) { return table.find_one(key) != nullptr; });
  }
  std::uint64_t table_rows() const {
    std::uint64_t rows = 0;
    for (const FrozenTable& table : tables) rows += table.rows();
    return rows;
  }
  /// Returns the room that the tables' keys and weights take.
  std::uint64_t table_bytes() const {
    std::uint64_t bytes = 0;
    for (const FrozenTable& table : tables) bytes += table.rows() * (sizeof(std::uint64_t) + table.shape().row_bytes());
    return bytes;
  }
  /// Returns this model with the weights of its tables in int8.
  FrozenModel quantized() const {
    FrozenModel result = *this;
    for (FrozenTable& table : result.tables) table = table.quantized();
    return result;
  }
  /// Throws if a file that a table maps was written over.
  void throw_if_changed() const {
    for (const FrozenTable& table : tables) table.throw_if_changed();
  }

  Schema schema;
  Preprocessor preprocessor;
  ModelOptions options;
  std::shared_ptr<const Network> network;
  std::vector<float> weights;
  std::vector<FrozenTable> tables;  ///< These are the tables of the graph's inputs. All have the same precision.
  Heads heads;
  /// This gives the text of the tables' ids, and perhaps of others. It is unset if the text was not kept.
  std::function<std::shared_ptr<const Dictionary>()> ids;
  /// These are from the run that trained the model, and are stored as "table_rules". Only a warm start uses them.
  nlohmann::ordered_json inheritable_settings = nlohmann::ordered_json::object();
  /// This is set if the model was captured from a user's module. Of the `options`, only the name and task then apply.
  std::shared_ptr<const CapturedModule> captured{};
  std::shared_ptr<const ItemCatalog> catalog{};  ///< This is set if the model is for retrieval.
  ModelVersion version{};                        ///< This is set only by loading.
};

}  // namespace shoal
