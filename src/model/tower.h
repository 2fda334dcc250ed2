#pragma once

#include "model/frozen_model.h"
#include "model/table_keys.h"

namespace shoal {

/// The part of a retrieval model's graph that gives one side's vectors. It runs with the whole model's weights.
class Tower {
 public:
  Tower(const FrozenModel& model, Side side);

  const Network& network() const { return *network_; }
  std::size_t dim() const { return network_->graph().outputs(); }
  std::vector<TableKeys> make_keys() const { return TableKeys::all_of(network_->graph().inputs(), fields_); }

 private:
  std::vector<Field> fields_;
  std::unique_ptr<const Network> network_;
};

}  // namespace shoal
