#pragma once

#include <vector>

#include "kernels/workspace.h"
#include "model/network.h"

namespace shoal {

/// Implements PyTorch's BatchNorm1d over the rows of all workers. A batch of one row uses the running statistics.
///
/// The running statistics are weights like any other, so every strategy keeps them in step. Their gradient is how far
/// they lie above the batch's, and their optimizer is SGD at `kMomentum`.
class BatchNorm {
 public:
  static constexpr double kMomentum = 0.1;

  /// The normalized values and batch statistics that one thread keeps from `forward` for `backward`.
  struct State {
    Workspace normalized;
    std::vector<double> sums;
    std::vector<float> means;
    std::vector<float> variances;
    std::vector<float> factors;
    double batch_rows = 0;  ///< This is 0 if the running statistics were used.
  };

  BatchNorm(ParameterLayout& layout, const std::string& name, std::size_t units);

  /// `forward` and `backward` both work in place.
  void forward(State& state, const float* weights, kernels::Matrix values, const Tile& tile) const;
  void backward(State& state, const float* weights, kernels::Matrix gradient, const Tile& tile, float* gradients) const;

 private:
  /// Sets `sums` to the sums of `a` and of `a` times `b` for each unit, and then the number of rows.
  void sum_columns(kernels::ConstMatrix a, kernels::ConstMatrix b, std::vector<double>& sums) const;

  std::size_t units_;
  std::size_t weight_;
  std::size_t bias_;
  std::size_t mean_;
  std::size_t variance_;
};

}  // namespace shoal
