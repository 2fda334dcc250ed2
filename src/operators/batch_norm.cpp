#include <cmath>

#include "operators/operator.h"

namespace shoal {
namespace {

using kernels::ConstMatrix;
using kernels::Matrix;

/// Runs `op::BatchNorm`, with statistics that all threads of the run sum together.
class BatchNormOperator final : public Operator {
 public:
  using Op = op::BatchNorm;

  BatchNormOperator(const ExecutionPlan& plan, const ExecutionPlan::Stage& stage)
      : Operator(plan, stage),
        units_(node().width),
        weight_(offset(0)),
        bias_(offset(1)),
        mean_(offset(2)),
        variance_(offset(3)),
        factors_(units_) {}

  void forward(TileState& state) override {
    const ConstMatrix values = state.value(input());
    const float* weights = state.weights();
    find_statistics(values, weights, state.tile());
    const Matrix normalized = normalized_.resize(values.rows, units_);
    const Matrix out = state.output(result());
    for (std::size_t row = 0; row < values.rows; ++row) {
      const float* own = values.row(row);
      float* kept = normalized.row(row);
      float* results = out.row(row);
      for (std::size_t i = 0; i < units_; ++i) kept[i] = (own[i] - means_[i]) * factors_[i];
      for (std::size_t i = 0; i < units_; ++i) results[i] = kept[i] * weights[weight_ + i] + weights[bias_ + i];
    }
  }

  void backward(TileState& state) override {
    const Matrix gradient = state.gradient(result());
    const ConstMatrix normalized = normalized_.view();
    sum_columns(gradient, normalized);
    parameters_backward(gradient.rows, state.weights(), state.weight_gradients());
    if (batch_rows_ > 0 && state.tile().sum_over_batch) state.tile().sum_over_batch(sums_);

    // The statistics are no longer needed, so their memory takes the means of both sums.
    std::vector<float>& offsets = means_;
    std::vector<float>& slopes = variances_;
    for (std::size_t i = 0; i < units_; ++i) {
      offsets[i] = batch_rows_ > 0 ? static_cast<float>(sums_[i] / batch_rows_) : 0;
      slopes[i] = batch_rows_ > 0 ? static_cast<float>(sums_[units_ + i] / batch_rows_) : 0;
      factors_[i] *= state.weights()[weight_ + i];
    }
    for (std::size_t row = 0; row < gradient.rows; ++row) {
      float* own = gradient.row(row);
      const float* kept = normalized.row(row);
      for (std::size_t i = 0; i < units_; ++i) own[i] = (own[i] - offsets[i] - kept[i] * slopes[i]) * factors_[i];
    }
    pass_gradient(state, gradient, input());
  }

 private:
  /// Sets `sums_` to the sums of `a` and of `a` times `b` for each unit, and then the number of rows.
  void sum_columns(ConstMatrix a, ConstMatrix b) {
    sums_.assign(2 * units_ + 1, 0);
    double* products = sums_.data() + units_;
    for (std::size_t row = 0; row < a.rows; ++row) {
      for (std::size_t i = 0; i < units_; ++i) {
        sums_[i] += a.row(row)[i];
        products[i] += double{a.row(row)[i]} * b.row(row)[i];
      }
    }
    sums_.back() = static_cast<double>(a.rows);
  }

  void find_statistics(ConstMatrix values, const float* weights, const Tile& tile) {
    constexpr float kEpsilon = 1e-5F;
    means_.assign(weights + mean_, weights + mean_ + units_);
    variances_.assign(weights + variance_, weights + variance_ + units_);
    batch_rows_ = 0;
    if (tile.noise) {
      sum_columns(values, values);
      if (tile.sum_over_batch) tile.sum_over_batch(sums_);
      if (sums_.back() > 1) batch_rows_ = sums_.back();
    }
    for (std::size_t i = 0; i < units_; ++i) {
      if (batch_rows_ > 0) {
        const double mean = sums_[i] / batch_rows_;
        means_[i] = static_cast<float>(mean);
        variances_[i] = static_cast<float>(sums_[units_ + i] / batch_rows_ - mean * mean);
      }
      // Late updates can push a running variance below 0.
      factors_[i] = 1 / std::sqrt(std::max(variances_[i], 0.0F) + kEpsilon);
    }
  }

  void parameters_backward(std::size_t tile_rows, const float* weights, float* gradients) const {
    for (std::size_t i = 0; i < units_; ++i) {
      gradients[bias_ + i] += static_cast<float>(sums_[i]);
      gradients[weight_ + i] += static_cast<float>(sums_[units_ + i]);
      if (batch_rows_ == 0) continue;
      const double share = static_cast<double>(tile_rows) / batch_rows_;
      gradients[mean_ + i] += static_cast<float>(share * (weights[mean_ + i] - means_[i]));
      gradients[variance_ + i] +=
          static_cast<float>(share * (weights[variance_ + i] - variances_[i] * batch_rows_ / (batch_rows_ - 1)));
    }
  }

  std::size_t units_;
  std::size_t weight_;  ///< This and the next three are the offsets of the parameters.
  std::size_t bias_;
  std::size_t mean_;
  std::size_t variance_;
  Workspace normalized_;
  std::vector<double> sums_;
  std::vector<float> means_;
  std::vector<float> variances_;
  std::vector<float> factors_;
  double batch_rows_ = 0;  ///< This is 0 if the running statistics were used.
};

}  // namespace

std::unique_ptr<Operator> make_batch_norm_operator(const ExecutionPlan& plan, const ExecutionPlan::Stage& stage) {
  return make_one_of<BatchNormOperator>(plan, stage);
}

}  // namespace shoal
