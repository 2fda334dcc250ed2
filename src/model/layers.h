#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "kernels/layers.h"
#include "kernels/matmul.h"
#include "model/batch_norm.h"

// Built-in models are made of these layers. Each registers its tensors under PyTorch's names and shapes.

namespace shoal {

/// A linear layer with one output, which is added to the logit.
class Readout {
 public:
  Readout(ParameterLayout& layout, const std::string& name, std::size_t inputs, Parameter::Kind kind);

  void forward(const float* weights, kernels::ConstMatrix input, float* logits) const;
  /// Adds the gradient of the layer's own weights to `gradients`.
  void backward(kernels::ConstMatrix input, const float* logit_gradients, float* gradients) const;
  void input_gradient(const float* weights, const float* logit_gradients, kernels::Matrix out) const;

 private:
  std::size_t weight_;
};

/// The learned scalar that is added to every logit.
class OutputBias {
 public:
  OutputBias(ParameterLayout& layout, const std::string& name)
      : offset_(layout.add(name, {1}, 0, Parameter::Kind::kOutputBias)) {}

  std::size_t offset() const { return offset_; }
  void forward(const float* weights, std::span<float> logits) const;
  void backward(std::span<const float> logit_gradients, float* gradients) const;

 private:
  std::size_t offset_;
};

/// A linear layer's sizes, and the offsets of its weight and bias among the dense parameters.
struct Linear {
  Linear(ParameterLayout& layout, const std::string& name, std::size_t input_count, std::size_t output_count,
         bool has_bias = true);

  template <typename T>
  kernels::MatrixView<T> matrix(T* base) const {
    return {base + weight, outputs, inputs, inputs};
  }
  void add_bias(const float* weights, kernels::Matrix output) const;
  void bias_backward(kernels::ConstMatrix output_gradient, float* gradients) const;

  std::size_t inputs;
  std::size_t outputs;
  std::size_t weight;
  std::size_t bias = 0;
};

/// A multilayer perceptron. Each linear layer is followed by batch normalization if that is wanted, the activation and
/// dropout.
class Mlp {
 public:
  /// The activations and scratch memory that one thread keeps from `forward` for `backward`.
  struct State {
    explicit State(Precision precision) : matmul(precision) {}

    kernels::Matmul matmul;
    /// The activations of one layer for the current tile.
    struct Layer {
      Workspace inner;  ///< This is the activation's input, unless the activation is fused.
      Workspace output;
      kernels::NonzeroMask nonzeros;  ///< This masks the output and, if the activation is fused, its gradient.
      BatchNorm::State norm;
      std::vector<std::uint32_t> row_seeds;
    };
    std::vector<Layer> layers;
    std::array<Workspace, 2> gradients;
  };

  Mlp(ParameterLayout& layout, const std::string& name, std::size_t inputs, const std::vector<int>& sizes,
      const ModelOptions& options);

  std::size_t outputs() const { return layers_.back().outputs; }
  kernels::ConstMatrix forward(State& state, const float* weights, kernels::ConstMatrix input, const Tile& tile,
                               const kernels::EmbeddingSlots& embedded = {}) const;
  /// Overwrites `output_gradient`, and returns the gradient of the first `learned_inputs` columns of the input. All
  /// tensors after this MLP's in the layout must have their gradients.
  kernels::Matrix backward(State& state, const float* weights, kernels::ConstMatrix input, const Tile& tile,
                           kernels::Matrix output_gradient, std::size_t learned_inputs, float* gradients) const;

 private:
  bool is_fused() const { return activation_ == kernels::Activation::kRelu && norms_.empty(); }
  bool drops(const Tile& tile) const { return tile.noise && dropout_ > 0; }

  std::vector<Linear> layers_;
  std::vector<BatchNorm> norms_;
  kernels::Activation activation_;
  float dropout_;
};

}  // namespace shoal
