#pragma once

#include <memory>
#include <nlohmann/json.hpp>
#include <vector>

#include "data/dictionary.h"
#include "data/schema.h"
#include "embedding/frozen_table.h"
#include "model/loss.h"
#include "operators/network.h"
#include "prepare/preprocessor.h"

namespace shoal {

/// A trained built-in model with all that it takes to predict from raw rows: columns, preprocessing, network and
/// weights.
struct FrozenModel {
  Schema schema;
  Preprocessor preprocessor;
  ModelOptions options;
  std::shared_ptr<const Network> network;
  std::vector<float> weights;
  FrozenTable table;
  LinkFunction link;
  /// This gives the text of the table's ids, and perhaps of others. It is unset if the text was not kept.
  std::function<std::shared_ptr<const Dictionary>()> ids;
  /// The `inheritable_settings` of the run that trained the model. Only a warm start uses them.
  nlohmann::ordered_json table_rules = nlohmann::ordered_json::object();
};

}  // namespace shoal
