#include "model/layers.h"

#include <fmt/format.h>

#include <cmath>
#include <numeric>

#include "base/range.h"
#include "kernels/layers.h"

namespace shoal {

using kernels::ConstMatrix;
using kernels::Matrix;

float linear_bound(std::size_t inputs) { return 1 / std::sqrt(static_cast<float>(inputs)); }

Matrix Workspace::resize(std::size_t rows, std::size_t columns) {
  // An odd number of cache lines spreads a column over all sets of the cache.
  constexpr std::size_t kLine = kCacheLine / sizeof(float);
  rows_ = rows;
  columns_ = columns;
  stride_ = (divide_up(columns, kLine) | 1U) * kLine;
  values_.resize(rows * stride_);
  return view();
}

Readout::Readout(ParameterLayout& layout, const std::string& name, std::size_t inputs, float initial_bound)
    : weight_(layout.add(name + ".weight", {1, inputs}, initial_bound)) {}

void Readout::forward(const float* weights, ConstMatrix input, float* logits) const {
  kernels::add_row_dots(input, weights + weight_, logits);
}

void Readout::backward(ConstMatrix input, const float* logit_gradients, float* gradients) const {
  kernels::add_weighted_rows(input, logit_gradients, gradients + weight_);
}

void Readout::input_gradient(const float* weights, const float* logit_gradients, Matrix out) const {
  kernels::outer_product(logit_gradients, weights + weight_, out);
}

void OutputBias::forward(const float* weights, std::span<float> logits) const {
  for (float& logit : logits) logit += weights[offset_];
}

void OutputBias::backward(std::span<const float> logit_gradients, float* gradients) const {
  gradients[offset_] += std::accumulate(logit_gradients.begin(), logit_gradients.end(), 0.0F);
}

Mlp::Mlp(ParameterLayout& layout, const std::string& name, std::size_t inputs, const std::vector<int>& sizes,
         double dropout)
    : dropout_(static_cast<float>(dropout)) {
  for (const int size : sizes) {
    const auto units = static_cast<std::size_t>(size);
    const std::string prefix = fmt::format("{}.{}", name, layers_.size());
    const std::size_t weight = layout.add(prefix + ".weight", {units, inputs}, linear_bound(inputs));
    const std::size_t bias = layout.add(prefix + ".bias", {units}, linear_bound(inputs));
    layers_.push_back({inputs, units, weight, bias});
    inputs = units;
  }
}

ConstMatrix Mlp::forward(State& state, const float* weights, ConstMatrix input,
                         const std::optional<Noise>& noise) const {
  const bool drops = noise && dropout_ > 0;
  state.dropout_scale = drops ? 1 / (1 - dropout_) : 1;
  state.outputs.resize(layers_.size());
  for (std::size_t i = 0; i < layers_.size(); ++i) {
    const Layer& layer = layers_[i];
    const Matrix output = state.outputs[i].resize(input.rows, layer.outputs);
    state.matmul.multiply_transposed(input, layer.matrix(weights), output);
    kernels::bias_relu(output, weights + layer.bias);
    if (drops) {
      const Random random = noise->step.at(layer.weight);
      state.row_seeds.resize(input.rows);
      for (std::size_t row = 0; row < input.rows; ++row) {
        state.row_seeds[row] = static_cast<std::uint32_t>(random.bits(noise->places[row]));
      }
      kernels::dropout(output, state.row_seeds.data(), dropout_);
    }
    input = output;
  }
  return input;
}

ConstMatrix Mlp::backward(State& state, const float* weights, ConstMatrix input, Matrix output_gradient,
                          std::size_t learned_inputs, float* gradients,
                          const std::function<void(std::size_t)>& on_gradients) const {
  for (std::size_t i = layers_.size(); i-- > 0;) {
    const Layer& layer = layers_[i];
    kernels::relu_backward(output_gradient, state.outputs[i].view(), state.dropout_scale, gradients + layer.bias);
    const ConstMatrix below = i > 0 ? ConstMatrix(state.outputs[i - 1].view()) : input;
    state.matmul.add_transposed_product(output_gradient, below, layer.matrix(gradients));
    if (on_gradients) on_gradients(layer.weight);
    const Matrix input_gradient = state.gradients[i % 2].resize(input.rows, i > 0 ? layer.inputs : learned_inputs);
    state.matmul.multiply(output_gradient, layer.matrix(weights).left(input_gradient.columns), input_gradient);
    output_gradient = input_gradient;
  }
  return output_gradient;
}

}  // namespace shoal
