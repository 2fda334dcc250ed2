#pragma once

#include <algorithm>
#include <optional>
#include <unordered_map>
#include <unordered_set>

#include "graph/operators.h"
#include "graph/parameters.h"

namespace shoal {

/// Says what a graph gets of each row: its dense values, and the ids of its fields.
struct GraphInputs {
  /// One sparse feature, and the embedding table that holds its ids.
  struct Field {
    bool operator==(const Field&) const = default;

    std::size_t table = 0;
    bool is_list = false;  ///< A list has one id or more in each row. Any other field has exactly one.
  };

  std::size_t dense = 0;
  std::vector<std::size_t> tables;  ///< These are the widths of each table's embeddings. There is at least one table.
  std::vector<Field> fields;
};

/// One operator of a graph with its inputs, and the shape of the tensor that it makes.
struct Node {
  /// Returns the operator if it is an `Op`, and null otherwise.
  template <typename Op>
  const Op* as() const {
    return std::get_if<Op>(&op);
  }
  template <typename... Ops>
  bool is_any_of() const {
    return (std::holds_alternative<Ops>(op) || ...);
  }
  /// Returns the operator's `groups`, or 1 if it has no such member.
  std::size_t groups() const;

  op::Any op;
  std::vector<std::size_t> inputs;  ///< These are the numbers of earlier nodes.
  std::size_t width = 0;
  std::optional<std::size_t> list;  ///< This is the field whose lists the tensor follows, if it is a list tensor.
  Range parameters;                 ///< These are the node's among the graph's parameters.
  bool shares_parameters = false;   ///< They are those of an earlier node.
};

/// A model as data: a list of operators with named parameters, of which the last gives the outputs. The engine, the
/// PyTorch twin and the ONNX export all read it, and a saved model stores it. It holds no weights.
class Graph {
 public:
  explicit Graph(GraphInputs inputs);

  /// Appends a node, works out its shape and lays out its parameters. Returns its number, or throws an `InputError` if
  /// the operator does not fit its inputs.
  std::size_t add(op::Any op, std::vector<std::size_t> inputs = {});

  /// Returns the part that computes the node `last`, to run with the weights of the whole. Its inputs have only the
  /// `fields` that it reads, which this lists by their numbers in the whole.
  Graph leading_to(std::size_t last, std::vector<std::size_t>& fields) const;

  const GraphInputs& inputs() const { return inputs_; }
  const std::vector<Node>& nodes() const { return nodes_; }
  const ParameterLayout& layout() const { return layout_; }
  /// Returns the offset of a node's parameter, counted in the order in which its operator's comment names them.
  std::size_t offset_of(const Node& node, std::size_t parameter = 0) const {
    return layout_.parameters()[node.parameters.begin + parameter].offset;
  }

  /// Returns the number of values that the graph gives for a row.
  std::size_t outputs() const { return nodes_.back().width; }
  /// Returns the parameter of the graph's `op::OutputBias`, or null.
  const Parameter* output_bias() const;
  template <typename Op>
  bool has() const {
    return std::ranges::any_of(nodes_, [](const Node& node) { return node.as<Op>() != nullptr; });
  }

  /// Returns how many of the first weights of a table's row are the embedding, which is 0 if no node reads any.
  std::size_t embedding_width(std::size_t table) const { return reads_embeddings_ ? inputs_.tables[table] : 0; }
  /// Returns how many linear weights follow the embedding in the rows of every table.
  std::size_t wide_width() const { return wide_width_; }
  std::size_t table_width(std::size_t table) const { return embedding_width(table) + wide_width_; }

 private:
  class ShapeInference;

  GraphInputs inputs_;
  std::vector<Node> nodes_;
  ParameterLayout layout_;
  std::unordered_set<std::string> parameter_names_;
  std::unordered_map<std::string, std::size_t> linear_layers_;  ///< This has the first node with each name.
  bool reads_embeddings_ = false;
  std::size_t wide_width_ = 0;
};

}  // namespace shoal
