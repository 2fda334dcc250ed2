#include "model/parameter_axes.h"

#include "base/hash.h"
#include "base/random.h"
#include "graph/builder.h"

namespace shoal {
namespace {

/// Appends the keys of `count` places that `name` alone tells from others.
void add_units(std::string_view name, std::size_t count, Axis& axis) {
  for (std::size_t i = 0; i < count; ++i) axis.push_back(mix(hash_bytes(name) + i));
}

/// Works out the axis of each node's tensor, in the order of the nodes.
class AxisInference {
 public:
  AxisInference(const Graph& graph, const Schema& schema) : graph_(graph), fields_(schema.field_names()) {
    for (const std::string& name : schema.names(Role::kDense)) dense_.push_back(dense_column_key(name));
    for (const Node& node : graph.nodes()) {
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
    return [&]<typename... Ops>(const Ops&... /*kinds*/) { return (... || (node.as<Ops>() != nullptr)); }(
               op::Activation(), op::Add(), op::BatchNorm(), op::Dropout(), op::ListSum(), op::Multiply(), op::Scale());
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

std::uint64_t dense_column_key(std::string_view name) { return hash_bytes(name, 1); }

std::map<std::string, ParameterAxes> parameter_axes(const Graph& graph, const Schema& schema) {
  const AxisInference axes(graph, schema);
  std::map<std::string, ParameterAxes> result;
  for (std::size_t i = 0; i < graph.nodes().size(); ++i) {
    const Node& node = graph.nodes()[i];
    for (std::size_t index = node.parameters.begin; index < node.parameters.end; ++index) {
      const Parameter& parameter = graph.layout().parameters()[index];
      const bool is_matrix = parameter.shape.size() == 2;
      result[parameter.name] = {axes.identity_of(parameter.name), is_matrix ? axes.of(i) : Axis{0},
                                axes.of(is_matrix ? node.inputs[0] : i)};
    }
  }
  return result;
}

}  // namespace shoal
