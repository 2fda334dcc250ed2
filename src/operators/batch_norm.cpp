#include "kernels/batch_norm.h"

#include <cmath>

#include "operators/dropout_mask.h"
#include "operators/operator.h"

namespace shoal {
namespace {

using kernels::ConstMatrix;
using kernels::Matrix;

/// Runs `op::BatchNorm`, with statistics that all threads of the run sum together, and with the ReLU and the
/// dropout that are fused into it.
class BatchNormOperator final : public Operator {
 public:
  using Op = op::BatchNorm;

  BatchNormOperator(const ExecutionPlan& plan, const ExecutionPlan::Stage& stage)
      : Operator(plan, stage),
        groups_(attributes<Op>().groups),
        units_(node().width / groups_),
        weight_(offset(0)),
        bias_(offset(1)),
        mean_(offset(2)),
        variance_(offset(3)),
        dropout_(plan.graph(), stage.dropout),
        factors_(units_),
        scales_(units_),
        slopes_(units_),
        offsets_(units_) {}

  void forward(TileState& state) override {
    const ConstMatrix x = state.value(input()).split_rows(groups_);
    const Matrix out = state.output(result());
    find_statistics(x, state.weights(), state.tile());
    kernels::normalize_columns(x, {means_.data(), scales_.data(), state.weights() + bias_}, stage().has_relu,
                               out.split_rows(groups_));
    dropout_.draw(state.tile());
    dropout_.apply(out);
  }

  void backward(TileState& state) override {
    const Matrix whole_gradient = state.gradient(result());
    if (stage().has_relu) kernels::relu_backward(whole_gradient, state.value(result()), dropout_.scale(), nullptr);
    const ConstMatrix gradient = whole_gradient.split_rows(groups_);
    const ConstMatrix x = state.value(input()).split_rows(groups_);
    sum_columns(gradient, x);
    // The products with x become those with the normalized x, which is thus never stored.
    for (std::size_t i = 0; i < units_; ++i)
      sums_[units_ + i] = (sums_[units_ + i] - means_[i] * sums_[i]) * factors_[i];
    parameters_backward(gradient.rows, state.weights(), state.weight_gradients());
    if (state.gradient_columns(input()) > 0) input_backward(state, x, gradient);
  }

 private:
  /// Sets `sums_` to the sums of `a` and of `a` times `b` for each unit, and then the number of rows.
  void sum_columns(ConstMatrix a, ConstMatrix b) {
    sums_.assign(2 * units_ + 1, 0);
    kernels::add_column_sums(a, b, sums_.data(), sums_.data() + units_);
    sums_.back() = static_cast<double>(a.rows);
  }

  void find_statistics(ConstMatrix values, const float* weights, const Tile& tile) {
    const auto epsilon = static_cast<float>(attributes<Op>().epsilon);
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
      factors_[i] = 1 / std::sqrt(std::max(variances_[i], 0.0F) + epsilon);
      scales_[i] = factors_[i] * weights[weight_ + i];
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

  void input_backward(TileState& state, ConstMatrix x, ConstMatrix gradient) {
    if (batch_rows_ > 0 && state.tile().sum_over_batch) state.tile().sum_over_batch(sums_);
    for (std::size_t i = 0; i < units_; ++i) {
      offsets_[i] = batch_rows_ > 0 ? static_cast<float>(sums_[i] / batch_rows_) : 0;
      slopes_[i] = batch_rows_ > 0 ? static_cast<float>(sums_[units_ + i] / batch_rows_) * factors_[i] : 0;
    }
    const auto [out, adds] = state.gradient_target(input(), node().width);
    kernels::normalize_columns_backward(x, {means_.data(), slopes_.data(), offsets_.data()}, scales_.data(), gradient,
                                        adds, out.split_rows(groups_));
  }

  std::size_t groups_;
  std::size_t units_;
  std::size_t weight_;  ///< This and the next three are the offsets of the parameters.
  std::size_t bias_;
  std::size_t mean_;
  std::size_t variance_;
  DropoutMask dropout_;
  std::vector<double> sums_;
  std::vector<float> means_;
  std::vector<float> variances_;
  std::vector<float> factors_;  ///< These are the reciprocals of the standard deviations.
  std::vector<float> scales_;   ///< These are the factors times the weights.
  std::vector<float> slopes_;   ///< With the next, these give the part of a gradient that the statistics take away.
  std::vector<float> offsets_;
  double batch_rows_ = 0;  ///< This is 0 if the running statistics were used.
};

}  // namespace

std::unique_ptr<Operator> make_batch_norm_operator(const ExecutionPlan& plan, const ExecutionPlan::Stage& stage) {
  return make_one_of<BatchNormOperator>(plan, stage);
}

}  // namespace shoal
