#include "graph/graph_json.h"

#include <fmt/format.h>

#include "base/text.h"
#include "shoal/error.h"

namespace shoal {
namespace {

using Json = nlohmann::ordered_json;

/// Calls `use(name, member)` for each member of an operator that its JSON must have.
template <typename Op, typename Use>
void for_each_member(Op& op, const Use& use) {
#define SHOAL_USE_IF_PRESENT(member) \
  if constexpr (requires { op.member; }) use(#member, op.member)
  SHOAL_USE_IF_PRESENT(name);
  SHOAL_USE_IF_PRESENT(field);
  SHOAL_USE_IF_PRESENT(fields);
  SHOAL_USE_IF_PRESENT(first);
  SHOAL_USE_IF_PRESENT(points);
  SHOAL_USE_IF_PRESENT(size);
  SHOAL_USE_IF_PRESENT(inner);
  SHOAL_USE_IF_PRESENT(outputs);
  SHOAL_USE_IF_PRESENT(has_bias);
  SHOAL_USE_IF_PRESENT(is_wide);
  SHOAL_USE_IF_PRESENT(pooling);
  SHOAL_USE_IF_PRESENT(function);
  SHOAL_USE_IF_PRESENT(probability);
  SHOAL_USE_IF_PRESENT(stream);
  SHOAL_USE_IF_PRESENT(factor);
  SHOAL_USE_IF_PRESENT(is_constant);
  SHOAL_USE_IF_PRESENT(constant);
  SHOAL_USE_IF_PRESENT(columns);
#undef SHOAL_USE_IF_PRESENT
}

/// Calls `use(name, member, default)` for each member that the JSON has only where it differs from its default.
template <typename Op, typename Use>
void for_each_optional_member(Op& op, const Use& use) {
  if constexpr (requires { op.groups; }) use("groups", op.groups, Op().groups);
  if constexpr (requires { op.epsilon; }) use("epsilon", op.epsilon, Op().epsilon);
}

template <typename T>
void read_value(const Json& json, T& value) {
  json.get_to(value);
}

/// The JSON library would cast any number to a count without a check.
void read_value(const Json& json, std::size_t& count) {
  if (!json.is_number_unsigned()) throw InputError("the graph has something else in the place of a whole number.");
  json.get_to(count);
}

void read_value(const Json& json, std::vector<std::size_t>& counts) {
  for (const Json& each : json.get_ref<const Json::array_t&>()) read_value(each, counts.emplace_back());
}

template <std::size_t kIndex = 0>
op::Any operator_named(const std::string& name) {
  if constexpr (kIndex == std::variant_size_v<op::Any>) {
    throw InputError(fmt::format("the graph has the unknown operator {}.", in_quotes(name)));
  } else {
    using Op = std::variant_alternative_t<kIndex, op::Any>;
    return name == Op::kName ? op::Any(Op()) : operator_named<kIndex + 1>(name);
  }
}

Json node_to_json(const Node& node) {
  Json json;
  std::visit(
      [&](const auto& op) {
        json = {{"op", op.kName}, {"inputs", node.inputs}};
        for_each_member(op, [&](const char* name, const auto& value) { json[name] = value; });
        for_each_optional_member(op, [&](const char* name, auto value, auto usual) {
          if (value != usual) json[name] = value;
        });
      },
      node.op);
  json["width"] = node.width;
  if (node.list) json["list"] = *node.list;
  return json;
}

GraphInputs inputs_from_json(const Json& json) {
  GraphInputs inputs;
  read_value(json.at("dense"), inputs.dense);
  read_value(json.at("tables"), inputs.tables);
  for (const Json& each : json.at("fields")) {
    GraphInputs::Field& field = inputs.fields.emplace_back();
    read_value(each.at("table"), field.table);
    read_value(each.at("is_list"), field.is_list);
  }
  return inputs;
}

}  // namespace

Json graph_to_json(const Graph& graph) {
  Json fields = Json::array();
  for (const GraphInputs::Field& field : graph.inputs().fields)
    fields.push_back({{"table", field.table}, {"is_list", field.is_list}});
  Json nodes = Json::array();
  for (const Node& node : graph.nodes()) nodes.push_back(node_to_json(node));
  return {{"dense", graph.inputs().dense}, {"tables", graph.inputs().tables}, {"fields", fields}, {"nodes", nodes}};
}

Graph graph_from_json(const Json& json) {
  Graph graph(inputs_from_json(json));
  for (const Json& node : json.at("nodes")) {
    op::Any op = operator_named(node.at("op").get<std::string>());
    const auto read_member = [&](const char* name, auto& value) { read_value(node.at(name), value); };
    const auto read_if_present = [&](const char* name, auto& value, auto /*usual*/) {
      if (node.contains(name)) read_member(name, value);
    };
    std::visit([&](auto& each) { for_each_member(each, read_member); }, op);
    std::visit([&](auto& each) { for_each_optional_member(each, read_if_present); }, op);
    std::vector<std::size_t> inputs;
    read_value(node.at("inputs"), inputs);
    graph.add(std::move(op), std::move(inputs));
  }
  if (graph.nodes().empty() || graph.nodes().back().list || graph.outputs() == 0)
    throw InputError("the graph does not end with outputs for each row.");
  return graph;
}

}  // namespace shoal
