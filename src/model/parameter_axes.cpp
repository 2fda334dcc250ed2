#include "model/parameter_axes.h"

#include "base/hash.h"
#include "base/random.h"
#include "graph/builder.h"
#include "model/model_options.h"

namespace shoal {
namespace {

/// Appends the keys of `count` places that `name` alone tells from others.
void add_units(std::string_view name, std::size_t count, Axis& axis) {
  for (std::size_t i = 0; i < count; ++i) axis.push_back(mix(hash_bytes(name) + i));
}

/// Works out the axis of each node's tensor, in the order of the nodes.
class AxisInference {
 public:
  explicit AxisInference(const FrozenModel& model)
      : graph_(model.network->graph()), fields_(model.schema.field_names()), dense_(dense_axis(model)) {
    for (const Node& node : graph_.nodes()) {
      axes_.push_back(axis_of(node));
      if (node.as<op::Multiply>() != nullptr) label_factor(node);
    }
  }

  const Axis& of(std::size_t node) const { return axes_[node]; }

  std::string identity_of(const std::string& name) const {
    const std::optional<std::size_t> field = field_of_layer(name);
    if (!field || *field >= fields_.size()) return name;
    return name.substr(name.find('.') + 1) + " of " + fields_[*field];
  }

 private:
  Axis axis_of(const Node& node) const {
    Axis axis;
    if (node.as<op::Dense>() != nullptr) return dense_;
    if (const auto* lookup = node.as<op::Lookup>()) {
      for (const std::size_t field : lookup->fields) add_embedding(field, axis);
    } else if (const auto* list = node.as<op::ListLookup>()) {
      add_embedding(list->field, axis);
    } else if (node.as<op::Concat>() != nullptr) {
      for (const std::size_t input : node.inputs) axis.insert(axis.end(), of(input).begin(), of(input).end());
    } else if (const auto* slice = node.as<op::Slice>()) {
      const std::span<const std::uint64_t> some = std::span(of(node.inputs[0])).subspan(slice->first, slice->size);
      axis.assign(some.begin(), some.end());
    } else if (const auto* dots = node.as<op::PairDots>()) {
      const Axis& vectors = of(node.inputs[0]);
      for (std::size_t later = 0; later < vectors.size(); later += dots->size) {
        for (std::size_t earlier = 0; earlier < later; earlier += dots->size)
          axis.push_back(mix(vectors[later] + vectors[earlier]));
      }
    } else if (const auto* curves = node.as<op::PiecewiseLinear>()) {
      for (const std::uint64_t position : of(node.inputs[0])) axis.insert(axis.end(), curves->size, position);
    } else if (const auto* linear = node.as<op::Linear>()) {
      add_units("layer " + identity_of(linear->name), node.width, axis);
    } else if (is_elementwise(node)) {
      axis = of(node.inputs[0]);
    } else {
      add_units(std::visit([](const auto& op) { return op.kName; }, node.op), node.width, axis);
    }
    return axis;
  }

  static bool is_elementwise(const Node& node) {
    return node.is_any_of<op::Activation, op::Add, op::BatchNorm, op::Dropout, op::Function, op::ListSum, op::Mask,
                          op::Multiply, op::Scale>();
  }

  void add_embedding(std::size_t field, Axis& axis) const {
    add_units("field " + fields_[field], graph_.embedding_width(graph_.inputs().fields[field].table), axis);
  }

  /// A layer that gates a tensor, as a cross layer does, has a unit for each of that tensor's columns.
  void label_factor(const Node& product) {
    std::size_t factor = product.inputs[1];
    while (is_elementwise(graph_.nodes()[factor])) factor = graph_.nodes()[factor].inputs[0];
    const Node& layer = graph_.nodes()[factor];
    if (layer.as<op::Linear>() != nullptr && layer.width == product.width) axes_[factor] = axes_.back();
  }

  const Graph& graph_;
  std::vector<std::string> fields_;
  Axis dense_;
  std::vector<Axis> axes_;
};

}  // namespace

Axis dense_axis(const FrozenModel& model) {
  const DenseInputs inputs = dense_inputs(model.options, model.schema);
  Axis axis;
  for (std::uint64_t kind = 0; const auto* names : {&inputs.columns, &inputs.statistics, &inputs.positions}) {
    ++kind;
    for (const std::string& name : *names) axis.push_back(hash_bytes(name, kind));
  }
  return axis;
}

std::map<std::string, ParameterAxes> parameter_axes(const FrozenModel& model) {
  const Graph& graph = model.network->graph();
  const AxisInference axes(model);
  std::map<std::string, ParameterAxes> result;
  for (std::size_t i = 0; i < graph.nodes().size(); ++i) {
    const Node& node = graph.nodes()[i];
    if (node.shares_parameters) continue;
    for (std::size_t index = node.parameters.begin; index < node.parameters.end; ++index) {
      const Parameter& parameter = graph.layout().parameters()[index];
      ParameterAxes& own = result[parameter.name] = {.identity = axes.identity_of(parameter.name)};
      if (const auto* curves = node.as<op::PiecewiseLinear>()) {
        own.rows = axes.of(node.inputs[0]);
        add_units("slope", curves->points * curves->size, own.columns);
      } else {
        const bool is_matrix = parameter.shape.size() == 2;
        own.rows = is_matrix ? axes.of(i) : Axis{0};
        own.columns = axes.of(is_matrix ? node.inputs[0] : i);
        // All groups have the same weights, so the first stands for them.
        if (is_matrix) own.rows.resize(parameter.shape[0]);
        own.columns.resize(parameter.shape.back());
      }
    }
  }
  return result;
}

}  // namespace shoal
