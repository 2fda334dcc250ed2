#pragma once

#include <memory>
#include <vector>

#include "data/scaler.h"
#include "data/schema.h"
#include "embedding/frozen_table.h"
#include "model/network.h"

namespace shoal {

/// All that it takes to predict from raw rows.
struct FrozenModel {
  Schema schema;
  Scaler scaler;
  ModelOptions options;
  std::shared_ptr<const Network> network;
  std::vector<float> weights;
  FrozenTable table;
};

}  // namespace shoal
