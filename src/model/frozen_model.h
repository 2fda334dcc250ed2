#pragma once

#include <memory>
#include <vector>

#include "data/dictionary.h"
#include "data/schema.h"
#include "embedding/frozen_table.h"
#include "model/loss.h"
#include "model/network.h"
#include "model/table_rules.h"
#include "prepare/preprocessor.h"

namespace shoal {

/// All that it takes to predict from raw rows.
struct FrozenModel {
  Schema schema;
  Preprocessor preprocessor;
  ModelOptions options;
  std::shared_ptr<const Network> network;
  std::vector<float> weights;
  FrozenTable table;
  LinkFunction link;
  /// Gives the text of the table's ids, and perhaps of others. Unset if that was not kept.
  std::function<std::shared_ptr<const Dictionary>()> ids;
  TableRules table_rules{};
};

}  // namespace shoal
