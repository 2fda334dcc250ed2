#include "model/layers.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "options/table.h"

namespace shoal {

using kernels::ConstMatrix;
using kernels::Matrix;

namespace {

/// Returns PyTorch's bound for the initial weights of a linear layer.
float linear_bound(std::size_t inputs) { return 1 / std::sqrt(static_cast<float>(inputs)); }

}  // namespace

Readout::Readout(ParameterLayout& layout, const std::string& name, std::size_t inputs, Parameter::Kind kind)
    : weight_(
          layout.add(name + ".weight", {1, inputs}, kind == Parameter::Kind::kWide ? 0 : linear_bound(inputs), kind)) {}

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

Linear::Linear(ParameterLayout& layout, const std::string& name, std::size_t input_count, std::size_t output_count,
               bool has_bias)
    : inputs(input_count),
      outputs(output_count),
      weight(layout.add_matrix(name + ".weight", {outputs, inputs}, linear_bound(inputs))) {
  if (has_bias) bias = layout.add(name + ".bias", {outputs}, linear_bound(inputs), Parameter::Kind::kDeepOffset);
}

void Linear::add_bias(const float* weights, Matrix output) const {
  for (std::size_t row = 0; row < output.rows; ++row)
    std::transform(weights + bias, weights + bias + outputs, output.row(row), output.row(row), std::plus());
}

void Linear::bias_backward(ConstMatrix output_gradient, float* gradients) const {
  for (std::size_t row = 0; row < output_gradient.rows; ++row)
    std::transform(gradients + bias, gradients + bias + outputs, output_gradient.row(row), gradients + bias,
                   std::plus());
}

Mlp::Mlp(ParameterLayout& layout, const std::string& name, std::size_t inputs, const std::vector<int>& sizes,
         const ModelOptions& options)
    : activation_(static_cast<kernels::Activation>(choice_index("--activation", options.activation))),
      dropout_(static_cast<float>(options.dropout)) {
  for (const int size : sizes) {
    const std::string prefix = fmt::format("{}.{}", name, layers_.size());
    // Normalization would take a bias away again.
    inputs = layers_.emplace_back(layout, prefix, inputs, static_cast<std::size_t>(size), !options.batch_norm).outputs;
    if (options.batch_norm) norms_.emplace_back(layout, prefix + ".norm", inputs);
  }
}

ConstMatrix Mlp::forward(State& state, const float* weights, ConstMatrix input, const Tile& tile,
                         const kernels::EmbeddingSlots& embedded) const {
  state.layers.resize(layers_.size());
  const kernels::NonzeroMask* nonzeros = nullptr;
  for (std::size_t i = 0; i < layers_.size(); ++i) {
    const Linear& layer = layers_[i];
    State::Layer& own = state.layers[i];
    const Matrix output = own.output.resize(input.rows, layer.outputs);
    const Matrix inner = is_fused() ? output : own.inner.resize(input.rows, layer.outputs);
    if (i == 0) {
      state.matmul.multiply_transposed(input, layer.matrix(weights), inner, embedded);
    } else {
      state.matmul.multiply_transposed(input, layer.matrix(weights), inner, nonzeros);
    }
    if (is_fused()) {
      kernels::bias_relu(output, weights + layer.bias);
    } else {
      norms_.empty() ? layer.add_bias(weights, inner) : norms_[i].forward(own.norm, weights, inner, tile);
      kernels::activate(activation_, inner, output);
    }
    if (drops(tile)) {
      const Random random = tile.noise->step.at(layer.weight);
      own.row_seeds.resize(input.rows);
      for (std::size_t row = 0; row < input.rows; ++row)
        own.row_seeds[row] = static_cast<std::uint32_t>(random.bits(tile.noise->places[row]));
      kernels::dropout(output, own.row_seeds.data(), dropout_);
    }
    if (activation_ == kernels::Activation::kRelu) {
      own.nonzeros.find(output);
      nonzeros = &own.nonzeros;
    }
    input = output;
  }
  return input;
}

Matrix Mlp::backward(State& state, const float* weights, ConstMatrix input, const Tile& tile, Matrix output_gradient,
                     std::size_t learned_inputs, float* gradients) const {
  for (std::size_t i = layers_.size(); i-- > 0;) {
    const Linear& layer = layers_[i];
    State::Layer& own = state.layers[i];
    if (is_fused()) {
      kernels::relu_backward(output_gradient, own.output.view(), drops(tile) ? 1 / (1 - dropout_) : 1,
                             gradients + layer.bias);
    } else {
      if (drops(tile)) kernels::dropout(output_gradient, own.row_seeds.data(), dropout_);
      kernels::activate_backward(activation_, own.inner.view(), output_gradient);
      norms_.empty() ? layer.bias_backward(output_gradient, gradients)
                     : norms_[i].backward(own.norm, weights, output_gradient, tile, gradients);
    }
    const ConstMatrix below = i > 0 ? ConstMatrix(state.layers[i - 1].output.view()) : input;
    const kernels::NonzeroMask* nonzeros = is_fused() ? &own.nonzeros : nullptr;
    state.matmul.transposed_product(output_gradient, below, !tile.is_first, layer.matrix(gradients), nonzeros);
    if (tile.on_gradients) tile.on_gradients(layer.weight);
    const Matrix input_gradient = state.gradients[i % 2].resize(input.rows, i > 0 ? layer.inputs : learned_inputs);
    state.matmul.multiply(output_gradient, layer.matrix(weights).left(input_gradient.columns), input_gradient,
                          nonzeros);
    output_gradient = input_gradient;
  }
  return output_gradient;
}

}  // namespace shoal
