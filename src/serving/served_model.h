#pragma once

#include "predict/row_predictor.h"
#include "recommend/item_index.h"

namespace shoal {

/// One version of a model, ready for requests. It never changes, so an answer that it gives is wholly of that version.
struct ServedModel {
  /// The threads compute the vectors of a retrieval model's items.
  ServedModel(FrozenModel loaded, std::size_t threads);

  std::shared_ptr<const FrozenModel> model;
  std::string version;
  std::vector<std::string> outputs;
  RowPredictor predictor;
  std::optional<ItemIndex> index;  ///< Only a retrieval model has one.
};

}  // namespace shoal
