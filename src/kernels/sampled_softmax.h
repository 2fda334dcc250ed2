#pragma once

#include <cstdint>
#include <span>

#include "kernels/workspace.h"

namespace shoal::kernels {

/// The items among which a step's softmax tells each row's own. An item may be there several times.
class Candidates {
 public:
  /// Makes room for so many candidates, each of which must then be `set`.
  void resize(std::size_t count, std::size_t dim);
  /// `offset` is added to the candidate's logits.
  void set(std::size_t place, std::uint32_t item, float offset, const float* vector);
  /// Follows the last `set`.
  void finish();

  std::size_t size() const { return count_; }
  /// Each of these is padded to a multiple of 16 in both directions.
  ConstMatrix vectors() const { return {vectors_.data(), items_.size(), padded_dim_, padded_dim_}; }
  ConstMatrix transposed() const { return transposed_.view(); }
  const std::uint32_t* items() const { return items_.data(); }
  const float* offsets() const { return offsets_.data(); }

 private:
  std::size_t count_ = 0;
  std::size_t dim_ = 0;
  std::size_t padded_dim_ = 0;
  Buffer<float> vectors_;
  Workspace transposed_;
  Buffer<std::uint32_t> items_;
  Buffer<float> offsets_;
};

/// Computes a sampled softmax with its gradients, on one thread. The logits of a few rows at a time stay in the cache.
///
/// A row's logit for a candidate is the dot product of their vectors over the temperature. All but its own item get
/// their offsets added, and those that are its own item by accident are left out.
class SampledSoftmax {
 public:
  /// Some rows of a batch, each with its vector and the place of its own item among the candidates.
  struct Queries {
    ConstMatrix vectors;
    const std::uint32_t* places;
    const float* weights;  ///< It is null if all are 1.
  };

  /// Returns the sum of the rows' weighted cross-entropies, and writes `factor` times its gradients for their vectors.
  double run(const Queries& queries, const Candidates& candidates, float temperature, float factor, Matrix gradients);
  /// Returns the same for the candidates' vectors, after `run`. It has the shape of `Candidates::vectors`.
  Matrix candidate_gradients() { return of_candidates_; }

 private:
  Workspace scaled_;
  Workspace logits_;
  Workspace means_;
  Buffer<float> sums_;
  Matrix of_candidates_;
};

}  // namespace shoal::kernels
