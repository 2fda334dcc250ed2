#pragma once

#include <memory>

#include "model/network.h"

namespace shoal {

/// logit = bias + linear weights of the ids + wide(dense) + pairwise dot products of the embeddings
///         + head(deep(embeddings, dense)).
/// A table row is the embedding and then the id's linear weight.
std::shared_ptr<const Network> make_deepfm(const ModelOptions& options, std::size_t dense_columns,
                                           std::size_t sparse_columns);

}  // namespace shoal
