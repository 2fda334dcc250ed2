#pragma once

#include <array>
#include <optional>
#include <span>

#include "graph/graph.h"
#include "shoal/options.h"

namespace shoal {

/// Says what a model is built for: the inputs of its graph, how its fields relate, and the labels that it predicts.
struct ModelInputs {
  /// A field of lists that shares its ids with a field of single ids, the candidate.
  struct History {
    std::size_t field = 0;
    std::size_t candidate = 0;
  };
  /// One label, for which the model gives one output, or one for each class.
  struct Label {
    std::size_t outputs = 1;
    bool is_binary = true;
  };

  /// The inputs of one tower of a retrieval model.
  struct Side {
    std::vector<std::size_t> fields{};
    std::vector<std::size_t> dense{};  ///< These are places among the dense values.
    /// These fields are lists of the other side's ids, in their order, with the most ids of each. They are not among
    /// the `fields`.
    std::vector<std::pair<std::size_t, std::size_t>> sequences{};
  };

  /// Returns the number of outputs of all labels together.
  std::size_t outputs() const;

  GraphInputs graph;
  std::vector<History> histories{};
  std::vector<Label> labels = {{}};
  std::size_t positions = 0;                   ///< So many of the last dense values are positions among knots.
  std::optional<std::array<Side, 2>> sides{};  ///< Data for retrieval has the user's and the item's, and no labels.
};

/// Throws an `InputError` unless a graph that was made elsewhere takes these inputs and predicts these labels.
void check_fits(const Graph& graph, const ModelInputs& inputs);

/// Returns the name of a layer that belongs to one field. By this form, a warm start finds the layer again when the
/// field has another number.
std::string field_layer_name(std::size_t field, std::string_view layer);
/// Returns the field of a layer that `field_layer_name` has named.
std::optional<std::size_t> field_of_layer(std::string_view name);

/// Says which parts a model has, and so which options it takes.
struct ModelParts {
  bool wide = false;
  bool embedding = false;
  bool pairs = false;  ///< The model adds the dot products of all pairs of embeddings, as a factorization machine does.
  bool deep = false;
};

/// Builds a model's graph from single operators and from the blocks that many models share. Parameters are laid out and
/// drawn in the order of the calls. C++ evaluates a function's arguments in any order, so pass calls that add nodes
/// only within braces.
class GraphBuilder {
 public:
  /// The result of a node.
  struct Tensor {
    std::size_t node = 0;
    std::size_t width = 0;
  };
  using Tensors = std::vector<Tensor>;

  /// The builder borrows both arguments.
  GraphBuilder(const ModelInputs& inputs, const ModelOptions& options)
      : inputs_(inputs), options_(options), graph_(inputs.graph) {}

  const ModelInputs& inputs() const { return inputs_; }
  const ModelOptions& options() const { return options_; }
  std::size_t dim() const { return static_cast<std::size_t>(options_.dim); }
  std::size_t outputs() const { return inputs_.outputs(); }
  std::vector<std::size_t> all_fields() const;

  const Graph& graph() const { return graph_; }
  const ModelParts& parts() const { return parts_; }

  // Single operators. Those that would change nothing add no node.

  Tensor apply(op::Any op, const Tensors& inputs = {});
  /// Returns the dense values without the positions among knots.
  Tensor dense() { return slice(apply(op::Dense{}), 0, inputs_.graph.dense - inputs_.positions); }
  Tensor lookup(std::vector<std::size_t> fields) { return apply(op::Lookup{std::move(fields), options_.pooling}); }
  Tensor linear(std::string name, Tensor x, std::size_t outputs, bool has_bias = true);
  Tensor activate(std::string function, Tensor x) { return apply(op::Activation{std::move(function)}, {x}); }
  Tensor add(const Tensors& terms);
  Tensor multiply(const Tensors& factors) { return apply(op::Multiply{}, factors); }
  Tensor scale(Tensor x, double factor) { return apply(op::Scale{factor}, {x}); }
  Tensor concat(const Tensors& parts);
  Tensor slice(Tensor x, std::size_t first, std::size_t size);
  /// Cuts `x` into `count` tensors of one width.
  Tensors split(Tensor x, std::size_t count);
  Tensor with_output_bias(Tensor x) { return apply(op::OutputBias{}, {x}); }

  // The blocks that models share.

  /// Gives each embedding so many more values than its column's width. It must be the first call.
  void widen_embeddings(std::size_t more);
  /// Returns what hidden layers get of the numbers: any piecewise-linear embeddings, and then the `dense` values.
  Tensor numbers();
  /// Returns the embeddings of all fields and the `numbers`, side by side.
  Tensor features() { return concat({lookup(all_fields()), numbers()}); }
  /// Returns an embedding of `dim` values for each field, as products of pairs need. A linear layer projects those of
  /// another width.
  Tensor embeddings_of_one_width();
  /// Returns the wide part's term of the outputs: a weight for each id and each dense column.
  Tensor wide();
  /// Returns `wide` for a model without hidden layers, in which any knots give a piecewise-linear term of their own.
  Tensor wide_with_knots();
  /// Returns a factorization machine's term of the outputs. With several outputs, each weighs the dimensions of the
  /// embeddings in its own way.
  Tensor pairs(Tensor embeddings);

  /// Adds a linear layer, followed by the batch normalization, activation and dropout that the options ask for.
  Tensor hidden_layer(const std::string& name, Tensor x, std::size_t units);
  /// Adds hidden layers named `name.0`, `name.1` and so on.
  Tensor mlp(const std::string& name, Tensor x, std::span<const int> sizes);
  /// Adds `count` MLPs over one input. Their first layers are one, `name.first`, since one wide product is the faster.
  Tensors parallel_mlps(const std::string& name, Tensor x, std::span<const int> sizes, std::size_t count);
  /// Returns the deep part's term of the outputs: the hidden layers `deep`, and then the weights `head`.
  Tensor deep(Tensor x) { return linear("head", mlp("deep", x, options_.hidden), outputs(), false); }
  /// Returns the outputs of all labels, each from a tower over that label's input.
  Tensor towers(const Tensors& inputs);
  /// Returns the mean of `experts`, which lie side by side, weighted by the softmax of `gate`.
  Tensor mixture(Tensor gate, Tensor experts);
  /// Returns the sum of the embeddings in a field's list, each weighted by what an MLP makes of it and of `query`.
  Tensor attention(Tensor query, std::size_t field);
  /// Returns what causal self-attention over a field's list gives at its last place. It tells so many `places` apart.
  Tensor self_attention(std::size_t field, std::size_t places);
  /// Returns one side's vector of `dim` values, whose length is 1 unless all are 0.
  Tensor retrieval_tower(const std::string& name, const ModelInputs::Side& side);

 private:
  /// Returns a vector of `size` values for each position among knots.
  Tensor piecewise_linear(std::size_t size, bool is_wide);

  const ModelInputs& inputs_;
  const ModelOptions& options_;
  Graph graph_;
  ModelParts parts_;
};

}  // namespace shoal
