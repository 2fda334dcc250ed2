#pragma once

#include "model/network.h"

namespace shoal {

/// The sizes of a model's input: the number of dense columns, the number of fields, and the width of an embedding.
struct InputSizes {
  std::size_t embedded() const { return fields * dim; }

  std::size_t dense = 0;
  std::size_t fields = 0;
  std::size_t dim = 0;
};

/// The deep part of a built-in model, which turns the embeddings and the dense columns into one term of the logit.
class Tower {
 public:
  /// Runs a tower forward and backward on one thread, and holds that thread's activations and scratch memory.
  class Runner {
   public:
    virtual ~Runner() = default;
    /// Adds the tower's term to `logits`. `input` has `input_columns` columns, of which the first are the embeddings
    /// and the others are the tower's to use.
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

// docs/models.md has the formulas of these towers.

std::unique_ptr<Tower> make_plain_tower(ParameterLayout& layout, const InputSizes& inputs, const ModelOptions& options);
/// Makes the tower of PNN.
std::unique_ptr<Tower> make_product_tower(ParameterLayout& layout, const InputSizes& inputs,
                                          const ModelOptions& options);
/// Makes the tower of DCN v2.
std::unique_ptr<Tower> make_cross_tower(ParameterLayout& layout, const InputSizes& inputs, const ModelOptions& options);
/// Makes the tower of DLRM.
std::unique_ptr<Tower> make_dot_tower(ParameterLayout& layout, const InputSizes& inputs, const ModelOptions& options);

}  // namespace shoal
