#include "model/batch_norm.h"

#include <cmath>

namespace shoal {

using kernels::ConstMatrix;
using kernels::Matrix;

BatchNorm::BatchNorm(ParameterLayout& layout, const std::string& name, std::size_t units)
    : units_(units),
      weight_(layout.add(name + ".weight", {units}, 0, Parameter::Kind::kDeepOffset, 1)),
      bias_(layout.add(name + ".bias", {units}, 0, Parameter::Kind::kDeepOffset)),
      mean_(layout.add(name + ".running_mean", {units}, 0, Parameter::Kind::kStatistic)),
      variance_(layout.add(name + ".running_var", {units}, 0, Parameter::Kind::kStatistic, 1)) {}

void BatchNorm::sum_columns(ConstMatrix a, ConstMatrix b, std::vector<double>& sums) const {
  sums.assign(2 * units_ + 1, 0);
  double* products = sums.data() + units_;
  for (std::size_t row = 0; row < a.rows; ++row) {
    for (std::size_t i = 0; i < units_; ++i) {
      sums[i] += a.row(row)[i];
      products[i] += double{a.row(row)[i]} * b.row(row)[i];
    }
  }
  sums.back() = static_cast<double>(a.rows);
}

void BatchNorm::forward(State& state, const float* weights, Matrix values, const Tile& tile) const {
  constexpr float kEpsilon = 1e-5F;
  state.means.assign(weights + mean_, weights + mean_ + units_);
  state.variances.assign(weights + variance_, weights + variance_ + units_);
  state.batch_rows = 0;
  if (tile.noise) {
    sum_columns(values, values, state.sums);
    if (tile.sum_over_batch) tile.sum_over_batch(state.sums);
    if (state.sums.back() > 1) state.batch_rows = state.sums.back();
  }
  state.factors.resize(units_);
  for (std::size_t i = 0; i < units_; ++i) {
    if (state.batch_rows > 0) {
      const double mean = state.sums[i] / state.batch_rows;
      state.means[i] = static_cast<float>(mean);
      state.variances[i] = static_cast<float>(state.sums[units_ + i] / state.batch_rows - mean * mean);
    }
    // Late updates can push a running variance below 0.
    state.factors[i] = 1 / std::sqrt(std::max(state.variances[i], 0.0F) + kEpsilon);
  }
  const Matrix normalized = state.normalized.resize(values.rows, units_);
  for (std::size_t row = 0; row < values.rows; ++row) {
    float* own = values.row(row);
    float* kept = normalized.row(row);
    for (std::size_t i = 0; i < units_; ++i) kept[i] = (own[i] - state.means[i]) * state.factors[i];
    for (std::size_t i = 0; i < units_; ++i) own[i] = kept[i] * weights[weight_ + i] + weights[bias_ + i];
  }
}

void BatchNorm::backward(State& state, const float* weights, Matrix gradient, const Tile& tile,
                         float* gradients) const {
  const ConstMatrix normalized = state.normalized.view();
  const double rows = state.batch_rows;
  sum_columns(gradient, normalized, state.sums);
  for (std::size_t i = 0; i < units_; ++i) {
    gradients[bias_ + i] += static_cast<float>(state.sums[i]);
    gradients[weight_ + i] += static_cast<float>(state.sums[units_ + i]);
    if (rows == 0) continue;
    const double share = static_cast<double>(gradient.rows) / rows;
    gradients[mean_ + i] += static_cast<float>(share * (weights[mean_ + i] - state.means[i]));
    gradients[variance_ + i] +=
        static_cast<float>(share * (weights[variance_ + i] - state.variances[i] * rows / (rows - 1)));
  }
  if (rows > 0 && tile.sum_over_batch) tile.sum_over_batch(state.sums);

  // The statistics are no longer needed, so their memory takes the means of both sums.
  std::vector<float>& offsets = state.means;
  std::vector<float>& slopes = state.variances;
  for (std::size_t i = 0; i < units_; ++i) {
    offsets[i] = rows > 0 ? static_cast<float>(state.sums[i] / rows) : 0;
    slopes[i] = rows > 0 ? static_cast<float>(state.sums[units_ + i] / rows) : 0;
    state.factors[i] *= weights[weight_ + i];
  }
  for (std::size_t row = 0; row < gradient.rows; ++row) {
    float* own = gradient.row(row);
    const float* kept = normalized.row(row);
    for (std::size_t i = 0; i < units_; ++i) own[i] = (own[i] - offsets[i] - kept[i] * slopes[i]) * state.factors[i];
  }
}

}  // namespace shoal
