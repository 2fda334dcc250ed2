#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "base/buffer.h"
#include "kernels/matmul.h"
#include "model/network.h"

// The layers that built-in models are made of. Each registers its tensors under PyTorch's names and shapes.

namespace shoal {

/// A matrix that owns its memory, with rows that start on cache lines.
class Workspace {
 public:
  kernels::Matrix resize(std::size_t rows, std::size_t columns);
  kernels::Matrix view() { return {values_.data(), rows_, columns_, stride_}; }

 private:
  Buffer<float> values_;
  std::size_t rows_ = 0;
  std::size_t columns_ = 0;
  std::size_t stride_ = 0;
};

/// A linear layer with one output, which is added to the logit.
class Readout {
 public:
  Readout(ParameterLayout& layout, const std::string& name, std::size_t inputs, float initial_bound);

  void forward(const float* weights, kernels::ConstMatrix input, float* logits) const;
  /// The gradient of its own weights.
  void backward(kernels::ConstMatrix input, const float* logit_gradients, float* gradients) const;
  void input_gradient(const float* weights, const float* logit_gradients, kernels::Matrix out) const;

 private:
  std::size_t weight_;
};

/// The scalar that is added to every logit.
class OutputBias {
 public:
  OutputBias(ParameterLayout& layout, const std::string& name) : offset_(layout.add(name, {1}, 0)) {}

  std::size_t offset() const { return offset_; }
  void forward(const float* weights, std::span<float> logits) const;
  void backward(std::span<const float> logit_gradients, float* gradients) const;

 private:
  std::size_t offset_;
};

/// Linear layers, each followed by ReLU and dropout.
class Mlp {
 public:
  /// What one thread keeps from `forward` for `backward`.
  struct State {
    explicit State(Precision precision) : matmul(precision) {}

    kernels::Matmul matmul;
    std::vector<Workspace> outputs;
    std::array<Workspace, 2> gradients;
    std::vector<std::uint32_t> row_seeds;
    float dropout_scale = 1;
  };

  Mlp(ParameterLayout& layout, const std::string& name, std::size_t inputs, const std::vector<int>& sizes,
      double dropout);

  std::size_t outputs() const { return layers_.back().outputs; }
  kernels::ConstMatrix forward(State& state, const float* weights, kernels::ConstMatrix input,
                               const std::optional<Noise>& noise) const;
  /// Overwrites `output_gradient`. Returns the gradient of the first `learned_inputs` columns of the input.
  /// `on_gradients` is a tile's. Pass it only if all tensors after this one's in the layout have their gradients.
  kernels::ConstMatrix backward(State& state, const float* weights, kernels::ConstMatrix input,
                                kernels::Matrix output_gradient, std::size_t learned_inputs, float* gradients,
                                const std::function<void(std::size_t)>& on_gradients) const;

 private:
  struct Layer {
    template <typename T>
    kernels::MatrixView<T> matrix(T* base) const {
      return {base + weight, outputs, inputs, inputs};
    }

    std::size_t inputs;
    std::size_t outputs;
    std::size_t weight;
    std::size_t bias;
  };

  std::vector<Layer> layers_;
  float dropout_;
};

/// PyTorch's bound for the first weights of a linear layer.
float linear_bound(std::size_t inputs);

}  // namespace shoal
