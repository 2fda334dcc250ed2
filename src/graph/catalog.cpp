#include "graph/catalog.h"

#include <fmt/format.h>

#include <numeric>

#include "base/messages.h"
#include "base/text.h"
#include "shoal/error.h"

// Each built-in model is one function here and one entry of `kCatalog`. docs/concepts/models.md has their formulas.

namespace shoal {
namespace {

using Tensor = GraphBuilder::Tensor;
using Tensors = GraphBuilder::Tensors;

void logistic_regression(GraphBuilder& model) { model.with_output_bias(model.wide_with_knots()); }

void factorization_machine(GraphBuilder& model) {
  model.with_output_bias(model.add({model.pairs(model.embeddings_of_one_width()), model.wide_with_knots()}));
}

void fnn(GraphBuilder& model) {
  // The layers get whole rows of a factorization machine, the linear weights too.
  model.widen_embeddings(model.outputs());
  model.with_output_bias(model.deep(model.features()));
}

void pnn(GraphBuilder& model) {
  const Tensor embeddings = model.embeddings_of_one_width();
  Tensors inputs = {embeddings};
  if (model.options().product != "outer") inputs.push_back(model.apply(op::PairDots{model.dim()}, {embeddings}));
  if (model.options().product != "inner" && embeddings.width > 0) {
    const Tensor sum = model.apply(op::Sum{model.dim()}, {embeddings});
    inputs.push_back(model.apply(op::BatchedProduct{1}, {sum, sum}));
  }
  inputs.push_back(model.numbers());
  model.with_output_bias(model.deep(model.concat(inputs)));
}

void deepfm(GraphBuilder& model) {
  const Tensor embeddings = model.embeddings_of_one_width();
  const Tensor features = model.concat({embeddings, model.numbers()});
  model.with_output_bias(model.add({model.pairs(embeddings), model.deep(features), model.wide()}));
}

void wide_and_deep(GraphBuilder& model) {
  if (model.options().wide == "fm") return deepfm(model);
  model.with_output_bias(model.add({model.deep(model.features()), model.wide()}));
}

void dcnv2(GraphBuilder& model) {
  const Tensor features = model.features();
  Tensor crossed = features;
  for (int i = 0; i < model.options().cross_layers; ++i) {
    const Tensor gate = model.linear(fmt::format("cross.{}", i), crossed, features.width);
    crossed = model.add({crossed, model.multiply({features, gate})});
  }
  model.with_output_bias(
      model.add({model.linear("cross_head", crossed, model.outputs(), false), model.deep(features)}));
}

void dlrm(GraphBuilder& model) {
  // Without the dense columns' vector, all products start near zero and so do the gradients of the embeddings.
  if (model.inputs().graph.dense == 0) return pnn(model);
  const Tensor embeddings = model.embeddings_of_one_width();
  std::vector<int> sizes = model.options().bottom;
  sizes.push_back(model.options().dim);
  const Tensor vector = model.mlp("bottom", model.numbers(), sizes);
  const Tensor dots = model.apply(op::PairDots{model.dim()}, {model.concat({embeddings, vector})});
  model.with_output_bias(model.deep(model.concat({vector, dots})));
}

void shared_bottom(GraphBuilder& model) {
  const Tensor bottom = model.mlp("deep", model.features(), model.options().hidden);
  model.with_output_bias(model.towers(Tensors(model.inputs().labels.size(), bottom)));
}

void mmoe(GraphBuilder& model) {
  const std::size_t labels = model.inputs().labels.size();
  const auto count = static_cast<std::size_t>(model.options().experts);
  const Tensor features = model.features();
  Tensors gates = model.split(model.linear("gates", features, labels * count, false), labels);
  const Tensor experts = model.concat(model.parallel_mlps("experts", features, model.options().hidden, count));
  for (Tensor& gate : gates) gate = model.mixture(gate, experts);
  model.with_output_bias(model.towers(gates));
}

/// Each hidden layer is one level of extraction, in which a label mixes its own experts with the shared ones.
void ple(GraphBuilder& model) {
  const std::vector<int>& levels = model.options().hidden;
  const auto shared_count = static_cast<std::size_t>(model.options().experts);
  const auto own_count = static_cast<std::size_t>(model.options().label_experts);
  Tensor shared = model.features();
  Tensors of_labels(model.inputs().labels.size(), shared);
  for (std::size_t level = 0; level < levels.size(); ++level) {
    const std::string name = fmt::format("levels.{}", level);
    const auto units = static_cast<std::size_t>(levels[level]);
    Tensors experts = {model.hidden_layer(name + ".shared_experts", shared, shared_count * units)};
    for (std::size_t i = 0; i < of_labels.size(); ++i) {
      experts.push_back(model.hidden_layer(fmt::format("{}.experts.{}", name, i), of_labels[i], own_count * units));
      const Tensor gate =
          model.linear(fmt::format("{}.gates.{}", name, i), of_labels[i], shared_count + own_count, false);
      of_labels[i] = model.mixture(gate, model.concat({experts.front(), experts.back()}));
    }
    if (level + 1 == levels.size()) break;
    const Tensor all = model.concat(experts);
    shared = model.mixture(model.linear(name + ".shared_gate", shared, all.width / units, false), all);
  }
  model.with_output_bias(model.towers(of_labels));
}

/// Each label's own layers give its probability after the label before it, and the model multiplies those up.
void esmm(GraphBuilder& model) {
  const std::vector<ModelInputs::Label>& labels = model.inputs().labels;
  if (labels.size() < 2 || !std::ranges::all_of(labels, &ModelInputs::Label::is_binary)) {
    throw InputError(format_message(
        "the model esmm needs two or more binary labels in {--label}, each of which can only follow the one before it, "
        "as a purchase follows a click."));
  }
  Tensors logits = model.parallel_mlps("deep", model.features(), model.options().hidden, labels.size());
  for (std::size_t i = 0; i < logits.size(); ++i)
    logits[i] = model.linear(fmt::format("heads.{}", i), logits[i], 1, false);
  logits = model.split(model.with_output_bias(model.concat(logits)), labels.size());
  for (std::size_t i = 1; i < logits.size(); ++i) {
    // The logit of sigmoid(a) sigmoid(b) is -log(exp(-a) + exp(-b) + exp(-a - b)).
    const Tensor terms = model.concat({logits[i - 1], logits[i], model.add({logits[i - 1], logits[i]})});
    logits[i] = model.scale(model.apply(op::LogSumExp{}, {model.scale(terms, -1)}), -1);
  }
  model.concat(logits);
}

void din(GraphBuilder& model) {
  const std::vector<ModelInputs::History>& histories = model.inputs().histories;
  if (histories.empty()) {
    throw InputError(format_message(
        "the model din needs a history: a list of ids that shares its embeddings with the candidate's column. Make one "
        "with {--history}, or name both columns in {--share}."));
  }
  std::vector<std::size_t> others = model.all_fields();
  for (const ModelInputs::History& history : histories) std::erase(others, history.field);
  Tensors inputs = {model.lookup(others)};
  for (const ModelInputs::History& history : histories) {
    const Tensor candidate = model.lookup({history.candidate});
    const Tensor interest = model.attention(candidate, history.field);
    inputs.insert(inputs.end(), {interest, model.multiply({interest, candidate})});
  }
  inputs.push_back(model.numbers());
  model.with_output_bias(model.deep(model.concat(inputs)));
}

/// Two MLPs each get the features through a gate of their own. Their results meet in a bilinear form with four heads.
void finalmlp(GraphBuilder& model) {
  const Tensor features = model.features();
  Tensors streams;
  for (const std::string name : {"streams.0", "streams.1"}) {
    const Tensor context = model.hidden_layer(name + ".context", features, 64);
    const Tensor gate = model.activate("sigmoid", model.linear(name + ".gate", context, features.width));
    const Tensor selected = model.multiply({features, model.scale(gate, 2)});
    streams.push_back(model.mlp(name + ".deep", selected, model.options().hidden));
  }
  const std::size_t heads = std::gcd(streams[0].width, 4U);
  const Tensors left = model.split(streams[0], heads);
  const Tensors right = model.split(streams[1], heads);
  Tensors terms = {model.linear("head", model.concat(streams), model.outputs(), false)};
  for (std::size_t i = 0; i < heads; ++i) {
    const Tensor form = model.linear(fmt::format("fusion.{}", i), left[i], model.outputs() * right[i].width, false);
    terms.push_back(model.apply(op::BatchedProduct{right[i].width}, {form, right[i]}));
  }
  model.with_output_bias(model.add(terms));
}

/// The inputs of the last node are the user's vector and the item's.
void two_tower(GraphBuilder& model) {
  const auto& [user, item] = model.inputs().sides.value();
  model.apply(op::BatchedProduct{model.dim()},
              {model.retrieval_tower("user", user), model.retrieval_tower("item", item)});
}

constexpr auto kCatalog = std::to_array<CatalogEntry>({
    // clang-format off
    {"lr", "LR", logistic_regression, "Logistic regression, with a weight for each id and each dense column."},
    {"fm", "FM", factorization_machine, "A factorization machine: linear weights, plus products of embeddings."},
    {"fnn", "FNN", fnn, "Hidden layers over the rows of a factorization machine."},
    {"pnn", "PNN", pnn, "Hidden layers over the embeddings and their inner or outer products."},
    {"wide-and-deep", "WideAndDeep", wide_and_deep, "Hidden layers over the embeddings, plus a wide part."},
    {"deepfm", "DeepFM", deepfm, "A factorization machine and hidden layers that share their embeddings."},
    {"dcnv2", "DCNv2", dcnv2, "A deep and cross network, with cross layers of full rank beside the hidden ones."},
    {"dlrm", "DLRM", dlrm, "Hidden layers over the dot products of the embeddings and a vector of the dense columns."},
    {"shared-bottom", "SharedBottom", shared_bottom, "Hidden layers that all labels share, under a tower for each."},
    {"mmoe", "MMoE", mmoe, "A multi-gate mixture of experts: each label's gate mixes them for that label's tower."},
    {"ple", "PLE", ple, "Progressive layered extraction: levels of shared experts and of each label's own."},
    {"esmm", "ESMM", esmm, "An entire-space model of a click, and of a purchase after a click.", true},
    {"din", "DIN", din, "A deep interest network, in which the candidate attends over the user's history."},
    {"finalmlp", "FinalMLP", finalmlp, "Two MLPs over gated features, whose results a bilinear form fuses."},
    {kRetrievalModel, "TwoTower", two_tower, "Retrieval by the cosine of a user's vector and an item's.", false,
     {"--hidden", "--batch-norm", "--precision"}},
    // clang-format on
});

GraphBuilder build(const ModelOptions& options, const ModelInputs& inputs) {
  GraphBuilder model(inputs, options);
  catalog_entry(options.name).build(model);
  return model;
}

}  // namespace

std::span<const CatalogEntry> catalog() { return kCatalog; }

const CatalogEntry& catalog_entry(std::string_view name) {
  const auto* entry = std::ranges::find(kCatalog, name, &CatalogEntry::name);
  if (entry == kCatalog.end()) throw InputError(fmt::format("there is no model {}.", in_quotes(name)));
  return *entry;
}

Graph build_graph(const ModelOptions& options, const ModelInputs& inputs) { return build(options, inputs).graph(); }

ModelParts parts_of(const ModelOptions& options) {
  // Every model can be built for these: a dense column, an item with a history, and two binary labels or sides.
  const ModelInputs inputs{
      .graph = {.dense = 1, .tables = {static_cast<std::size_t>(options.dim)}, .fields = {{}, {.is_list = true}}},
      .histories = {{.field = 1, .candidate = 0}},
      .labels = {{}, {}},
      .sides = {{{{.fields = {1}}, {.fields = {0}}}}}};
  return build(options, inputs).parts();
}

}  // namespace shoal
