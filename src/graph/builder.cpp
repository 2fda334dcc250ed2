#include "graph/builder.h"

#include <fmt/format.h>

#include <charconv>
#include <numeric>

#include "shoal/error.h"

namespace shoal {

using Tensor = GraphBuilder::Tensor;
using Tensors = GraphBuilder::Tensors;

constexpr std::string_view kFieldPrefix = "field_";

std::size_t ModelInputs::outputs() const {
  std::size_t count = 0;
  for (const Label& label : labels) count += label.outputs;
  return count;
}

void check_fits(const Graph& graph, const ModelInputs& inputs) {
  const GraphInputs& own = graph.inputs();
  const Parameter* bias = graph.output_bias();
  const auto* product = graph.nodes().back().as<op::BatchedProduct>();
  const bool ends_rightly =
      inputs.sides ? product != nullptr && product->groups == 1 : bias != nullptr && bias->size == inputs.outputs();
  if (own.dense != inputs.graph.dense || own.fields != inputs.graph.fields ||
      own.tables.size() != inputs.graph.tables.size() || graph.outputs() != inputs.outputs() || !ends_rightly ||
      graph.table_width(0) == 0)
    throw InputError("the graph does not fit the model's columns and labels.");
}

std::string field_layer_name(std::size_t field, std::string_view layer) {
  return fmt::format("{}{}.{}", kFieldPrefix, field, layer);
}

std::optional<std::size_t> field_of_layer(std::string_view name) {
  if (!name.starts_with(kFieldPrefix)) return std::nullopt;
  std::size_t field = 0;
  const auto [end, error] = std::from_chars(name.data() + kFieldPrefix.size(), name.data() + name.size(), field);
  return error == std::errc() ? std::optional(field) : std::nullopt;
}

std::vector<std::size_t> GraphBuilder::all_fields() const {
  std::vector<std::size_t> fields(inputs_.graph.fields.size());
  std::iota(fields.begin(), fields.end(), 0);
  return fields;
}

Tensor GraphBuilder::apply(op::Any op, const Tensors& inputs) {
  std::vector<std::size_t> nodes(inputs.size());
  std::ranges::transform(inputs, nodes.begin(), &Tensor::node);
  const std::size_t node = graph_.add(std::move(op), std::move(nodes));
  parts_.embedding = graph_.embedding_width(0) > 0;
  parts_.wide = graph_.wide_width() > 0;
  return {node, graph_.nodes()[node].width};
}

Tensor GraphBuilder::linear(std::string name, Tensor x, std::size_t outputs, bool has_bias) {
  return apply(op::Linear{std::move(name), outputs, has_bias}, {x});
}

Tensor GraphBuilder::add(const Tensors& terms) {
  Tensor sum = terms.front();
  for (const Tensor term : std::span(terms).subspan(1)) sum = apply(op::Add{}, {sum, term});
  return sum;
}

Tensor GraphBuilder::concat(const Tensors& parts) { return parts.size() == 1 ? parts[0] : apply(op::Concat{}, parts); }

Tensor GraphBuilder::slice(Tensor x, std::size_t first, std::size_t size) {
  return size == x.width ? x : apply(op::Slice{first, size}, {x});
}

Tensors GraphBuilder::split(Tensor x, std::size_t count) {
  Tensors parts(count);
  for (std::size_t i = 0; i < count; ++i) parts[i] = slice(x, i * (x.width / count), x.width / count);
  return parts;
}

void GraphBuilder::widen_embeddings(std::size_t more) {
  GraphInputs wider = graph_.inputs();
  for (std::size_t& width : wider.tables) width += more;
  graph_ = Graph(std::move(wider));
}

Tensor GraphBuilder::piecewise_linear(std::size_t size, bool is_wide) {
  // A step of Adam moves all slopes below a value at once, so they must learn more slowly than the layers.
  constexpr double kFactor = 0.3;
  // The two sets of quantiles share their ends, which leaves room for position 0.
  const std::size_t points = 2 * static_cast<std::size_t>(options_.knots);
  const Tensor positions = slice(apply(op::Dense{}), inputs_.graph.dense - inputs_.positions, inputs_.positions);
  return apply(op::PiecewiseLinear{"knots", points, size, kFactor, is_wide}, {positions});
}

Tensor GraphBuilder::numbers() {
  constexpr std::size_t kEmbeddingSize = 4;
  // What needs a gradient comes first, so that a layer's backward pass can leave out the rest.
  return inputs_.positions == 0 ? dense() : concat({piecewise_linear(kEmbeddingSize, false), dense()});
}

Tensor GraphBuilder::embeddings_of_one_width() {
  const Tensor all = lookup(all_fields());
  const GraphInputs& inputs = graph_.inputs();
  if (std::ranges::all_of(inputs.tables, [&](std::size_t width) { return width == dim(); })) return all;
  Tensors vectors;
  for (std::size_t field = 0, first = 0; field < inputs.fields.size(); ++field) {
    const Tensor own = slice(all, first, inputs.tables[inputs.fields[field].table]);
    vectors.push_back(own.width == dim() ? own : linear(field_layer_name(field, "projection"), own, dim(), false));
    first += own.width;
  }
  return concat(vectors);
}

Tensor GraphBuilder::wide() {
  const Tensor of_ids = apply(op::WideSum{all_fields(), outputs(), options_.pooling});
  return add({of_ids, apply(op::Linear{"wide", outputs(), false, true}, {dense()})});
}

Tensor GraphBuilder::wide_with_knots() {
  if (inputs_.positions == 0) return wide();
  return add({wide(), apply(op::Sum{outputs()}, {piecewise_linear(outputs(), true)})});
}

Tensor GraphBuilder::pairs(Tensor embeddings) {
  parts_.pairs = true;
  if (outputs() == 1) return apply(op::PairSum{dim()}, {embeddings});
  const Tensor sum = apply(op::Sum{dim()}, {embeddings});
  const Tensor squares = apply(op::Sum{dim()}, {multiply({embeddings, embeddings})});
  return linear("pairs", add({multiply({sum, sum}), scale(squares, -1)}), outputs(), false);
}

Tensor GraphBuilder::hidden_layer(const std::string& name, Tensor x, std::size_t units) {
  parts_.deep = true;
  const std::size_t offset = graph_.layout().size();
  // Normalization would take a bias away again.
  x = linear(name, x, units, !options_.batch_norm);
  if (options_.batch_norm) x = apply(op::BatchNorm{name + ".norm"}, {x});
  x = activate(options_.activation, x);
  return options_.dropout > 0 ? apply(op::Dropout{options_.dropout, offset}, {x}) : x;
}

Tensor GraphBuilder::mlp(const std::string& name, Tensor x, std::span<const int> sizes) {
  for (std::size_t i = 0; i < sizes.size(); ++i)
    x = hidden_layer(fmt::format("{}.{}", name, i), x, static_cast<std::size_t>(sizes[i]));
  return x;
}

Tensors GraphBuilder::parallel_mlps(const std::string& name, Tensor x, std::span<const int> sizes, std::size_t count) {
  Tensors results(count, x);
  if (sizes.empty()) return results;
  results = split(hidden_layer(name + ".first", x, count * static_cast<std::size_t>(sizes[0])), count);
  for (std::size_t i = 0; i < count; ++i)
    results[i] = mlp(fmt::format("{}.rest.{}", name, i), results[i], sizes.subspan(1));
  return results;
}

Tensor GraphBuilder::towers(const Tensors& inputs) {
  Tensors outputs(inputs.size());
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const Tensor top = mlp(fmt::format("towers.{}", i), inputs[i], options_.tower);
    outputs[i] = linear(fmt::format("heads.{}", i), top, inputs_.labels[i].outputs, false);
  }
  return concat(outputs);
}

Tensor GraphBuilder::mixture(Tensor gate, Tensor experts) {
  return apply(op::BatchedProduct{gate.width}, {apply(op::Softmax{gate.width}, {gate}), experts});
}

Tensor GraphBuilder::attention(Tensor query, std::size_t field) {
  const std::string name = field_layer_name(field, "attention");
  const Tensor keys = apply(op::ListLookup{field});
  const std::vector<int>& sizes = options_.attention;
  const auto units = static_cast<std::size_t>(sizes.front());
  // DIN's first layer gets the query, the key, their product and their difference. The difference adds nothing to a
  // linear layer, and the query's share is the same for the whole list.
  const Tensor of_query = linear(name + ".query", query, units);
  Tensor x = add({linear(name + ".layers.0", concat({keys, multiply({keys, query})}), units, false), of_query});
  for (std::size_t i = 1; i <= sizes.size(); ++i) {
    const std::size_t outputs = i < sizes.size() ? static_cast<std::size_t>(sizes[i]) : 1;
    x = linear(fmt::format("{}.layers.{}", name, i), activate(options_.activation, x), outputs);
  }
  return apply(op::ListSum{}, {multiply({keys, x})});
}

Tensor GraphBuilder::self_attention(std::size_t field, std::size_t places) {
  constexpr std::size_t kHeads = 2;
  const std::string name = field_layer_name(field, "self_attention");
  // The query's layer stands for that of the keys too, and the layer of the values follows their mean.
  const Tensor lines = apply(op::ListLookup{field});
  const Tensor last = apply(op::ListLast{}, {lines});
  const Tensor means =
      apply(op::ListAttention{name, places}, {lines, linear(name + ".query", last, kHeads * last.width)});
  const Tensor values = linear(name + ".value", concat({means, last}), dim(), false);
  return last.width == dim() ? add({values, apply(op::Sum{dim()}, {means})}) : values;
}

Tensor GraphBuilder::retrieval_tower(const std::string& name, const ModelInputs::Side& side) {
  std::vector<std::size_t> summed;
  std::vector<std::size_t> projected;
  for (const std::size_t field : side.fields)
    (inputs_.graph.tables[inputs_.graph.fields[field].table] == dim() ? summed : projected).push_back(field);
  Tensors terms;
  for (const auto& [field, places] : side.sequences) terms.push_back(self_attention(field, places));
  if (!summed.empty()) terms.push_back(summed.size() == 1 ? lookup(summed) : apply(op::Sum{dim()}, {lookup(summed)}));
  Tensors others;
  if (!projected.empty()) others.push_back(lookup(projected));
  if (!side.dense.empty()) others.push_back(apply(op::Gather{side.dense}, {apply(op::Dense{})}));
  // The embeddings start small, and would otherwise hardly count beside the dense values.
  constexpr double kProjectionFactor = 0.1;
  if (!others.empty())
    terms.push_back(scale(linear(name + ".projection", concat(others), dim(), false), kProjectionFactor));
  Tensor x = add(terms);
  // Hidden layers have streams below the number of weights.
  if (options_.dropout > 0) x = apply(op::Dropout{options_.dropout, (1ULL << 40U) + x.node}, {x});
  if (!options_.tower.empty())
    x = add({linear(name + ".out", mlp(name + ".deep", x, options_.tower), dim(), false), x});

  constexpr double kLeastSquare = 1e-12;
  const Tensor square = apply(op::Function{"at-least", kLeastSquare}, {apply(op::BatchedProduct{dim()}, {x, x})});
  return multiply({x, apply(op::Function{"power", -0.5}, {square})});
}

}  // namespace shoal
