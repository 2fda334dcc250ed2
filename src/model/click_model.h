#pragma once

#include "model/towers.h"

namespace shoal {

/// Says which terms a built-in model adds to its bias to make the logit: linear, pairwise and deep.
struct LogitTerms {
  bool wide = false;   ///< The model has a linear weight for each id, after its embedding, and for each dense column.
  bool pairs = false;  ///< The model adds the dot products of all pairs of embeddings. That needs `wide`.
  TowerMaker tower = nullptr;
};

std::shared_ptr<const Network> make_click_model(const LogitTerms& terms, const InputSizes& inputs,
                                                const ModelOptions& options);

}  // namespace shoal
