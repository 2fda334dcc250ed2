#include "model/towers.h"

#include <fmt/format.h>

#include <algorithm>

#include "kernels/interaction.h"
#include "model/layers.h"

namespace shoal {
namespace {

using kernels::ConstMatrix;
using kernels::Matrix;
using Kind = Parameter::Segment::Kind;

std::size_t pairs_of(std::size_t count) { return count > 0 ? count * (count - 1) / 2 : 0; }

std::size_t size_of(const Parameter::Axis& axis) {
  std::size_t size = 0;
  for (const Parameter::Segment& segment : axis) size += segment.size;
  return size;
}

/// Copies `from` to the first columns of `to`.
void copy(ConstMatrix from, Matrix to) {
  for (std::size_t row = 0; row < from.rows; ++row) std::copy_n(from.row(row), from.columns, to.row(row));
}

/// Sets to = combine(to, a, b), for the columns of `to`.
template <typename Combine>
void transform(Matrix to, ConstMatrix a, ConstMatrix b, const Combine& combine) {
  for (std::size_t row = 0; row < to.rows; ++row) {
    for (std::size_t i = 0; i < to.columns; ++i) to.row(row)[i] = combine(to.row(row)[i], a.row(row)[i], b.row(row)[i]);
  }
}

void add(ConstMatrix from, Matrix to) {
  transform(to, from, from, [](float sum, float term, float /*same*/) { return sum + term; });
}

/// The end of every tower: hidden layers, and the weights that turn the last of them into a term of the logit.
class MlpHead {
 public:
  /// The activations that one thread keeps from the head's `forward` for its `backward`.
  struct State {
    explicit State(Precision precision) : deep(precision) {}

    Mlp::State deep;
    ConstMatrix output;
    Workspace gradient;
  };

  /// The head's input starts with the embeddings of `embedded`, if that has any.
  MlpHead(ParameterLayout& layout, const Parameter::Axis& inputs, const ModelOptions& options,
          const InputSizes& embedded = {})
      : embedded_(embedded),
        deep_(layout, "deep", size_of(inputs), options.hidden, options),
        head_(layout, "head", deep_.outputs(), Parameter::Kind::kDeep) {
    layout.set_axes("deep.0.weight", inputs);
  }

  void forward(State& state, const float* weights, ConstMatrix input, const Tile& tile, float* logits) const {
    state.output = deep_.forward(state.deep, weights, input, tile, {tile.slots, embedded_.fields, embedded_.dim});
    head_.forward(weights, state.output, logits);
  }

  Matrix backward(State& state, const float* weights, ConstMatrix input, const Tile& tile, const float* logit_gradients,
                  std::size_t learned_inputs, float* gradients) const {
    head_.backward(state.output, logit_gradients, gradients);
    const Matrix gradient = state.gradient.resize(input.rows, state.output.columns);
    head_.input_gradient(weights, logit_gradients, gradient);
    return deep_.backward(state.deep, weights, input, tile, gradient, learned_inputs, gradients);
  }

 private:
  InputSizes embedded_;
  Mlp deep_;
  Readout head_;
};

/// Implements the `Tower` interface for a `Design`. A design has a `State`, `input_columns`, and `forward` and
/// `backward` methods that take that state.
template <typename Design>
class TowerAdapter final : public Tower {
 public:
  explicit TowerAdapter(Design design) : design_(std::move(design)) {}

  std::size_t input_columns() const override { return design_.input_columns(); }
  std::unique_ptr<Runner> make_runner(Precision precision) const override {
    return std::make_unique<DesignRunner>(design_, precision);
  }

 private:
  /// Runs a design forward and backward with one thread's `State`.
  class DesignRunner final : public Runner {
   public:
    DesignRunner(const Design& design, Precision precision) : design_(design), state_(precision) {}

    void forward(const float* weights, const Tile& tile, Matrix input, float* logits) override {
      design_.forward(state_, weights, tile, input, logits);
    }
    ConstMatrix backward(const float* weights, const Tile& tile, ConstMatrix input, const float* logit_gradients,
                         float* gradients) override {
      return design_.backward(state_, weights, tile, input, logit_gradients, gradients);
    }

   private:
    const Design& design_;
    typename Design::State state_;
  };

  Design design_;
};

/// The tower of PNN and, without the products, the plain MLP of the other deep models. Its hidden layers get the
/// embeddings, their inner products, their outer product and the dense columns.
class ProductTower {
 public:
  /// One thread's activations, with the sums of the embeddings that the outer product needs.
  struct State : MlpHead::State {
    using MlpHead::State::State;
    Workspace sums;
    std::vector<float> sum_gradient;
  };

  ProductTower(ParameterLayout& layout, const InputSizes& inputs, const ModelOptions& options, bool inner, bool outer)
      : inputs_(inputs),
        inner_(inner ? pairs_of(inputs.fields) : 0),
        outer_(outer && inputs.fields > 0 ? inputs.dim * inputs.dim : 0),
        top_(layout,
             {{Kind::kEmbeddings, inputs.embedded()},
              {Kind::kFieldPairs, inner_},
              {Kind::kOuterProduct, outer_},
              {Kind::kDense, inputs.dense}},
             options, inputs) {}

  std::size_t input_columns() const { return learned() + inputs_.dense; }

  void forward(State& state, const float* weights, const Tile& tile, Matrix input, float* logits) const {
    if (inner_ > 0) kernels::pair_dots(input.left(inputs_.embedded()), inputs_.dim, inner_of(input));
    if (outer_ > 0) outer_forward(input, state.sums.resize(input.rows, inputs_.dim));
    copy(tile.dense, input.right(learned()));
    top_.forward(state, weights, input, tile, logits);
  }

  ConstMatrix backward(State& state, const float* weights, const Tile& tile, ConstMatrix input,
                       const float* logit_gradients, float* gradients) const {
    const Matrix gradient = top_.backward(state, weights, input, tile, logit_gradients, learned(), gradients);
    if (inner_ > 0)
      kernels::pair_dots_backward(input.left(inputs_.embedded()), inputs_.dim, inner_of(gradient), gradient);
    if (outer_ > 0) outer_backward(state, gradient);
    return gradient;
  }

 private:
  std::size_t learned() const { return inputs_.embedded() + inner_ + outer_; }
  Matrix inner_of(Matrix all) const { return all.right(inputs_.embedded()).left(inner_); }

  void outer_forward(Matrix input, Matrix sums) const {
    const std::size_t dim = inputs_.dim;
    for (std::size_t row = 0; row < input.rows; ++row) {
      float* sum = sums.row(row);
      std::fill_n(sum, dim, 0.0F);
      for (std::size_t at = 0; at < inputs_.embedded(); at += dim)
        std::transform(sum, sum + dim, input.row(row) + at, sum, std::plus());
      kernels::outer_product(sum, sum, {input.row(row) + learned() - outer_, dim, dim, dim});
    }
  }

  void outer_backward(State& state, Matrix gradient) const {
    const std::size_t dim = inputs_.dim;
    std::vector<float>& own = state.sum_gradient;
    for (std::size_t row = 0; row < gradient.rows; ++row) {
      const ConstMatrix square{gradient.row(row) + learned() - outer_, dim, dim, dim};
      own.assign(dim, 0);
      kernels::add_row_dots(square, state.sums.view().row(row), own.data());
      kernels::add_weighted_rows(square, state.sums.view().row(row), own.data());
      for (float* field = gradient.row(row); field < gradient.row(row) + inputs_.embedded(); field += dim)
        std::transform(field, field + dim, own.data(), field, std::plus());
    }
  }

  InputSizes inputs_;
  std::size_t inner_;
  std::size_t outer_;
  MlpHead top_;
};

/// The tower of DCN v2, which has cross layers beside the hidden ones. Each cross layer makes x0 * (W x + b) + x of its
/// input x.
class CrossTower {
 public:
  /// One thread's activations, with those of each cross layer and their gradients.
  struct State : MlpHead::State {
    using MlpHead::State::State;
    std::vector<Workspace> gates;  ///< A gate is a layer's W x + b.
    std::vector<Workspace> outputs;
    Workspace cross_gradient;
    Workspace gate_gradient;
    Workspace passed_down;
  };

  CrossTower(ParameterLayout& layout, const InputSizes& inputs, const ModelOptions& options)
      : inputs_(inputs),
        layers_(make_layers(layout, axis(), options.cross_layers)),
        head_(layout, "cross_head", input_columns(), Parameter::Kind::kDeep),
        top_(layout, axis(), options, inputs) {
    layout.set_axes("cross_head.weight", axis());
  }

  std::size_t input_columns() const { return inputs_.embedded() + inputs_.dense; }

  void forward(State& state, const float* weights, const Tile& tile, Matrix input, float* logits) const {
    copy(tile.dense, input.right(inputs_.embedded()));
    state.gates.resize(layers_.size());
    state.outputs.resize(layers_.size());
    ConstMatrix below = input;
    for (std::size_t i = 0; i < layers_.size(); ++i) {
      const Matrix gate = state.gates[i].resize(input.rows, input.columns);
      const Matrix output = state.outputs[i].resize(input.rows, input.columns);
      state.deep.matmul.multiply_transposed(below, layers_[i].matrix(weights), gate,
                                            {tile.slots, i == 0 ? inputs_.fields : 0, inputs_.dim});
      layers_[i].add_bias(weights, gate);
      copy(below, output);
      transform(output, input, gate, [](float x, float first, float factor) { return x + first * factor; });
      below = output;
    }
    head_.forward(weights, below, logits);
    top_.forward(state, weights, input, tile, logits);
  }

  ConstMatrix backward(State& state, const float* weights, const Tile& tile, ConstMatrix input,
                       const float* logit_gradients, float* gradients) const {
    const Matrix result = top_.backward(state, weights, input, tile, logit_gradients, inputs_.embedded(), gradients);
    const Matrix above = state.cross_gradient.resize(input.rows, input.columns);
    const Matrix gate = state.gate_gradient.resize(input.rows, input.columns);
    head_.backward(state.outputs.back().view(), logit_gradients, gradients);
    head_.input_gradient(weights, logit_gradients, above);
    for (std::size_t i = layers_.size(); i-- > 0;) {
      transform(result, above, state.gates[i].view(), [](float sum, float a, float b) { return sum + a * b; });
      transform(gate, above, input, [](float /*old*/, float a, float b) { return a * b; });
      layers_[i].bias_backward(gate, gradients);
      const ConstMatrix below = i > 0 ? ConstMatrix(state.outputs[i - 1].view()) : input;
      state.deep.matmul.transposed_product(gate, below, !tile.is_first, layers_[i].matrix(gradients));
      const Matrix down = state.passed_down.resize(input.rows, i > 0 ? input.columns : inputs_.embedded());
      state.deep.matmul.multiply(gate, layers_[i].matrix(weights).left(down.columns), down);
      add(down, above.left(down.columns));
    }
    add(above, result);
    return result;
  }

 private:
  Parameter::Axis axis() const { return {{Kind::kEmbeddings, inputs_.embedded()}, {Kind::kDense, inputs_.dense}}; }

  static std::vector<Linear> make_layers(ParameterLayout& layout, const Parameter::Axis& axis, int count) {
    std::vector<Linear> layers;
    layers.reserve(static_cast<std::size_t>(count));
    for (int i = 0; i < count; ++i) {
      const std::string name = fmt::format("cross.{}", i);
      layers.emplace_back(layout, name, size_of(axis), size_of(axis));
      layout.set_axes(name + ".weight", axis, axis);
      layout.set_axes(name + ".bias", axis);
    }
    return layers;
  }

  InputSizes inputs_;
  std::vector<Linear> layers_;
  Readout head_;
  MlpHead top_;
};

/// The tower of DLRM. A bottom MLP makes one more vector of the dense columns, and the hidden layers get that vector
/// and the dot products of all pairs of vectors.
class DotTower {
 public:
  /// One thread's activations, with those of the bottom MLP and the dot products.
  struct State : MlpHead::State {
    explicit State(Precision precision) : MlpHead::State(precision), bottom(precision) {}

    Mlp::State bottom;
    Workspace features;
    Workspace vector_gradients;
  };

  DotTower(ParameterLayout& layout, const InputSizes& inputs, const ModelOptions& options)
      : inputs_(inputs),
        bottom_(make_bottom(layout, inputs, options)),
        top_(layout,
             {{Kind::kDenseVector, inputs.dim},
              {Kind::kFieldPairs, pairs_of(inputs.fields)},
              {Kind::kFields, inputs.fields}},
             options) {
    layout.set_axes("bottom.0.weight", {{Kind::kDense, inputs.dense}});
  }

  std::size_t input_columns() const { return inputs_.embedded() + inputs_.dim; }

  void forward(State& state, const float* weights, const Tile& tile, Matrix input, float* logits) const {
    const Matrix all = state.features.resize(input.rows, features());
    const ConstMatrix vector = bottom_.forward(state.bottom, weights, tile.dense, tile);
    copy(vector, input.right(inputs_.embedded()));
    copy(vector, all);
    kernels::pair_dots(input, inputs_.dim, all.right(inputs_.dim));
    top_.forward(state, weights, all, tile, logits);
  }

  ConstMatrix backward(State& state, const float* weights, const Tile& tile, ConstMatrix input,
                       const float* logit_gradients, float* gradients) const {
    const Matrix all =
        top_.backward(state, weights, state.features.view(), tile, logit_gradients, features(), gradients);
    const Matrix vectors = state.vector_gradients.resize(input.rows, input.columns);
    std::fill_n(vectors.data, vectors.rows * vectors.stride, 0.0F);
    copy(all.left(inputs_.dim), vectors.right(inputs_.embedded()));
    kernels::pair_dots_backward(input, inputs_.dim, all.right(inputs_.dim), vectors);
    bottom_.backward(state.bottom, weights, tile.dense, tile, vectors.right(inputs_.embedded()), 0, gradients);
    return vectors;
  }

 private:
  static Mlp make_bottom(ParameterLayout& layout, const InputSizes& inputs, const ModelOptions& options) {
    std::vector<int> sizes = options.bottom;
    sizes.push_back(options.dim);
    return Mlp(layout, "bottom", inputs.dense, sizes, options);
  }

  std::size_t features() const { return inputs_.dim + pairs_of(input_columns() / inputs_.dim); }

  InputSizes inputs_;
  Mlp bottom_;
  MlpHead top_;
};

}  // namespace

std::unique_ptr<Tower> make_plain_tower(ParameterLayout& layout, const InputSizes& inputs,
                                        const ModelOptions& options) {
  return std::make_unique<TowerAdapter<ProductTower>>(ProductTower(layout, inputs, options, false, false));
}

std::unique_ptr<Tower> make_product_tower(ParameterLayout& layout, const InputSizes& inputs,
                                          const ModelOptions& options) {
  return std::make_unique<TowerAdapter<ProductTower>>(
      ProductTower(layout, inputs, options, options.product != "outer", options.product != "inner"));
}

std::unique_ptr<Tower> make_cross_tower(ParameterLayout& layout, const InputSizes& inputs,
                                        const ModelOptions& options) {
  return std::make_unique<TowerAdapter<CrossTower>>(CrossTower(layout, inputs, options));
}

std::unique_ptr<Tower> make_dot_tower(ParameterLayout& layout, const InputSizes& inputs, const ModelOptions& options) {
  // Without the dense columns' vector, all products start near zero and so do the gradients of the embeddings.
  if (inputs.dense == 0) return make_product_tower(layout, inputs, options);
  return std::make_unique<TowerAdapter<DotTower>>(DotTower(layout, inputs, options));
}

}  // namespace shoal
