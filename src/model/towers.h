#pragma once

#include "model/network.h"

namespace shoal {

/// The sizes of what a model is given.
struct InputSizes {
  std::size_t embedded() const { return fields * dim; }

  std::size_t dense = 0;
  std::size_t fields = 0;
  std::size_t dim = 0;
};

/// The deep part of a model: from the embeddings and the dense columns to a term of the logit.
class Tower {
 public:
  /// One thread's memory and plans.
  class Runner {
   public:
    virtual ~Runner() = default;
    /// `input` has `input_columns`. The first are the embeddings, and the others its own to use. It adds to `logits`.
    virtual void forward(const float* weights, const Tile& tile, kernels::Matrix input, float* logits) = 0;
    /// Returns the gradient of the embeddings. Tensors after the tower's in the layout must have their gradients.
    virtual kernels::ConstMatrix backward(const float* weights, const Tile& tile, kernels::ConstMatrix input,
                                          const float* logit_gradients, float* gradients) = 0;
  };

  virtual ~Tower() = default;
  virtual std::size_t input_columns() const = 0;
  virtual std::unique_ptr<Runner> make_runner(Precision precision) const = 0;
};

using TowerMaker = std::unique_ptr<Tower> (*)(ParameterLayout& layout, const InputSizes& inputs,
                                              const ModelOptions& options);

// docs/models.md has their formulas.

std::unique_ptr<Tower> make_plain_tower(ParameterLayout& layout, const InputSizes& inputs, const ModelOptions& options);
/// PNN's.
std::unique_ptr<Tower> make_product_tower(ParameterLayout& layout, const InputSizes& inputs,
                                          const ModelOptions& options);
/// DCN v2's.
std::unique_ptr<Tower> make_cross_tower(ParameterLayout& layout, const InputSizes& inputs, const ModelOptions& options);
/// DLRM's.
std::unique_ptr<Tower> make_dot_tower(ParameterLayout& layout, const InputSizes& inputs, const ModelOptions& options);

}  // namespace shoal
