#pragma once

#include "model/towers.h"

namespace shoal {

/// The terms that a model adds to its bias.
struct LogitTerms {
  bool wide = false;   ///< A linear weight for each id, after its embedding, and for each dense column.
  bool pairs = false;  ///< The dot products of all pairs of embeddings. They need `wide`.
  TowerMaker tower = nullptr;
};

std::shared_ptr<const Network> make_click_model(const LogitTerms& terms, const InputSizes& inputs,
                                                const ModelOptions& options);

}  // namespace shoal
