"""The operators of a model's graph in ONNX. src/graph/operators.h says what each computes.

A tensor has the shape [rows, width], and a list tensor [rows, ids, width]. One without columns is None.
"""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from shoal import _core
from shoal._export.features import Field
from shoal._export.graph import Graph, Output, Value

Node = Mapping[str, Any]

_ACTIVATIONS = {"relu": "Relu", "leaky-relu": "LeakyRelu", "tanh": "Tanh", "sigmoid": "Sigmoid"}
_FUNCTIONS = {
    "abs": "Abs",
    "floor": "Floor",
    "exp": "Exp",
    "log": "Log",
    "softplus": "Softplus",
    "erf": "Erf",
    "sin": "Sin",
    "cos": "Cos",
    "detach": "Identity",
}
_FUNCTIONS_WITH_CONSTANT = {"shift": "Add", "power": "Pow", "at-least": "Max", "at-most": "Min"}
_COMPARISONS = {"greater": "Greater", "equal": "Equal"}


def add_network(graph: Graph, model: _core.Model, dense: Value | None, fields: Sequence[Field]) -> list[Output]:
    """Returns each label's predictions for what `add_inputs` gave: probabilities, or numbers on the label's scale."""
    outputs = _ForwardPass(graph, model, dense, fields).run()
    return [_predictions(graph, outputs, head) for head in model.heads]


def _predictions(graph: Graph, outputs: Value, head: _core.Head) -> Output:
    if head.task == "multiclass":
        logits = graph("Slice", outputs, [head.first], [head.first + head.width], [1])
        return Output(head.column.replace("prediction", "probability", 1), graph("Softmax", logits), (head.width,))
    own = graph("Gather", outputs, head.first, axis=1)
    if head.task == "regression":
        return Output(head.column, graph("Add", graph("Mul", own, head.scale), head.mean))
    if head.task == "custom":
        return Output(head.column, own)
    if head.platt_scaling != (1, 0):
        slope, shift = head.platt_scaling
        own = graph("Add", graph("Mul", own, slope), shift)
    return Output(head.column, graph("Sigmoid", own))


class _ForwardPass:
    """Adds the nodes of a model's graph to an ONNX graph, with a method for each operator."""

    def __init__(self, graph: Graph, model: _core.Model, dense: Value | None, fields: Sequence[Field]) -> None:
        self._graph, self._dense, self._fields = graph, dense, fields
        described = json.loads(_core.graph_of(model))
        self._nodes: list[Node] = described["nodes"]
        self._widths = [described["tables"][field["table"]] for field in described["fields"]]
        self._parameters = model.layers()

    def run(self) -> Value:
        tensors: list[Any] = []
        for node in self._nodes:
            inputs = [tensors[each] for each in node["inputs"]]
            tensors.append(getattr(self, node["op"])(node, *inputs) if node["width"] else None)
        return Value(tensors[-1])

    def dense(self, node: Node) -> Value | None:
        return self._dense

    def lookup(self, node: Node) -> Value:
        pooling = node["pooling"]
        return self._graph.join([self._fields[each].pooled(0, self._widths[each], pooling) for each in node["fields"]])

    def wide_sum(self, node: Node) -> Value:
        terms = [self._fields[each].pooled(-node["size"], None, node["pooling"]) for each in node["fields"]]
        return self._graph("Sum", *terms) if terms else self._graph.zeros(node["width"])

    def list_lookup(self, node: Node) -> Value:
        return self._fields[node["field"]].values(0, node["width"])

    def list_sum(self, node: Node, x: Value) -> Value:
        return self._fields[self._input(node)["list"]].pool(x, "sum")

    def list_last(self, node: Node, x: Value) -> Value:
        graph, distances = self._graph, self._fields[self._input(node)["list"]].distances()
        return graph.sum(graph("Where", graph("Equal", distances, 0.0), x, 0.0), 1)

    def list_attention(self, node: Node, x: Value, queries: Value) -> Value:
        graph, width, points = self._graph, self._input(node)["width"], node["points"]
        heads, distances = node["width"] // width, self._fields[self._input(node)["list"]].distances()
        biases = self._parameters[node["name"] + ".bias"].reshape(heads, points).T
        biases = biases - 2 * np.log1p(np.arange(points))[:, None] / 4.0 ** np.arange(heads)
        # Padding picks the last row.
        biases = np.vstack([biases, np.full(heads, -np.inf)])
        places = graph.cast(graph("Squeeze", graph("Min", distances, points - 1.0), [2]), "INT64")
        products = graph("Einsum", x, graph("Reshape", queries, [0, heads, width]), equation="rid,rhd->rih")
        shares = graph("Softmax", graph("Add", products, graph("Gather", biases, places)), axis=1)
        return graph("Flatten", graph("Einsum", shares, x, equation="rih,rid->rhd"))

    def linear(self, node: Node, x: Value | None) -> Value:
        graph, groups = self._graph, node.get("groups", 1)
        inputs = self._input(node)["width"] // groups
        weight = self._parameters[node["name"] + ".weight"].reshape(node["outputs"], inputs)
        if x is None:
            product = graph.zeros(node["width"])
        elif groups == 1:
            product = graph("MatMul", x, weight.T)
        else:
            product = graph("Flatten", graph("MatMul", self._as_vectors(node, x, inputs), weight.T))
        if not node["has_bias"]:
            return product
        return graph("Add", product, np.tile(self._parameters[node["name"] + ".bias"], groups))

    def parameter(self, node: Node) -> Value:
        return self._graph("Add", self._graph.zeros(node["width"]), self._parameters[node["name"]])

    def piecewise_linear(self, node: Node, x: Value) -> Value:
        graph, points = self._graph, node["points"]
        slopes = self._parameters[node["name"] + ".slopes"].reshape(-1, points, node["size"])
        starts = (node["factor"] * slopes.cumsum(1)).reshape(-1, node["size"])
        rises = (node["factor"] * np.roll(slopes, -1, 1)).reshape(-1, node["size"])
        x = graph("Clip", x, 0.0, points - 1.0)
        below = graph("Min", graph("Floor", x), points - 2.0)
        places = graph("Add", graph.cast(below, "INT64"), points * np.arange(len(slopes)))
        rise = graph("Mul", graph("Gather", rises, places), graph("Unsqueeze", graph("Sub", x, below), [2]))
        return graph("Flatten", graph("Add", graph("Gather", starts, places), rise))

    def output_bias(self, node: Node, x: Value) -> Value:
        return self._graph("Add", x, self._parameters[node["name"]])

    def batch_norm(self, node: Node, x: Value) -> Value:
        keys = ("weight", "bias", "running_mean", "running_var")
        *others, variance = (np.tile(self._parameters[f"{node['name']}.{key}"], node.get("groups", 1)) for key in keys)
        epsilon = {"epsilon": float(node["epsilon"])} if "epsilon" in node else {}
        return self._graph("BatchNormalization", x, *others, variance.clip(0), **epsilon)

    def activation(self, node: Node, x: Value) -> Value:
        if node["function"] == "silu":
            return self._graph("Mul", x, self._graph("Sigmoid", x))
        return self._graph(_ACTIVATIONS[node["function"]], x)

    def function(self, node: Node, x: Value) -> Value:
        graph, name, constant = self._graph, node["function"], float(node["constant"])
        if name in _FUNCTIONS_WITH_CONSTANT:
            return graph(_FUNCTIONS_WITH_CONSTANT[name], x, constant)
        if name in _COMPARISONS:
            return graph.cast(graph(_COMPARISONS[name], x, constant), "FLOAT")
        if name == "log1p":
            # In float32, the sum would lose the digits of a small value.
            total = graph("Add", graph.cast(x, "DOUBLE"), graph.cast(graph("Identity", 1.0), "DOUBLE"))
            return graph.cast(graph("Log", total), "FLOAT")
        if name == "logit":
            x = graph("Clip", x, 1e-30, 1 - 2**-24)
            return graph("Log", graph("Div", x, graph("Sub", 1.0, x)))
        return graph(_FUNCTIONS[name], x)

    def dropout(self, node: Node, x: Value) -> Value:
        return x

    def pair_sum(self, node: Node, x: Value | None) -> Value:
        graph = self._graph
        if x is None:
            return graph.zeros(1)
        vectors = self._as_vectors(node, x, node["size"])
        total, squares = graph.sum(vectors, 1), graph.sum(graph("Mul", vectors, vectors), 1)
        return graph("Mul", graph.sum(graph("Sub", graph("Mul", total, total), squares), 1, keep=True), 0.5)

    def pair_dots(self, node: Node, x: Value) -> Value:
        graph, vectors = self._graph, self._as_vectors(node, x, node["size"])
        count = self._input(node)["width"] // node["size"]
        later, earlier = np.tril_indices(count, -1)
        dots = graph("Flatten", graph("MatMul", vectors, graph("Transpose", vectors, perm=[0, 2, 1])))
        return graph("Gather", dots, later * count + earlier, axis=1)

    def add(self, node: Node, a: Value, b: Value) -> Value:
        return self._graph("Add", a, self._broadcast(node, b))

    def multiply(self, node: Node, a: Value, b: Value) -> Value:
        return self._graph("Mul", a, self._broadcast(node, b))

    def mask(self, node: Node, x: Value, mask: Value) -> Value:
        return self._graph("Where", self._graph("Equal", mask, 0.0), 0.0, x)

    def scale(self, node: Node, x: Value) -> Value:
        return self._graph("Mul", x, float(node["factor"]))

    def sum(self, node: Node, x: Value | None) -> Value:
        graph = self._graph
        if x is None:
            return graph.zeros(node["width"])
        return graph("Flatten", graph.sum(self._as_matrices(node, x, node["size"]), 2))

    def max(self, node: Node, x: Value) -> Value:
        return self._graph("Flatten", self._graph("ReduceMax", self._as_matrices(node, x, node["size"]), axes=[2]))

    def softmax(self, node: Node, x: Value) -> Value:
        return self._graph("Flatten", self._graph("Softmax", self._as_vectors(node, x, node["size"])))

    def log_sum_exp(self, node: Node, x: Value) -> Value:
        return self._graph("ReduceLogSumExp", x, axes=[1])

    def batched_product(self, node: Node, a: Value, b: Value) -> Value:
        graph, inner = self._graph, node["inner"]
        columns = self._input(node, 1)["width"] // node.get("groups", 1) // inner
        product = graph("MatMul", self._as_matrices(node, a, inner), self._as_matrices(node, b, columns, 1))
        return graph("Flatten", product)

    def concat(self, node: Node, *parts: Value | None) -> Value:
        return self._graph.join(parts)

    def slice(self, node: Node, x: Value) -> Value:
        return self._graph("Slice", x, [node["first"]], [node["first"] + node["size"]], [-1])

    def gather(self, node: Node, *parts: Value | None) -> Value:
        return self._graph("Gather", self._graph.join(parts), node["columns"], axis=1)

    def _input(self, node: Node, index: int = 0) -> Node:
        return self._nodes[int(node["inputs"][index])]

    def _as_vectors(self, node: Node, x: Value, size: int) -> Value:
        """Reshapes `x`, which is the node's first input, to [rows, vectors, size]."""
        return self._graph("Reshape", x, [0, self._input(node)["width"] // size, size])

    def _as_matrices(self, node: Node, x: Value, columns: int, index: int = 0) -> Value:
        """Reshapes `x`, which is the node's input `index`, to [rows, groups, lines, columns]."""
        groups = node.get("groups", 1)
        return self._graph("Reshape", x, [0, groups, self._input(node, index)["width"] // groups // columns, columns])

    def _broadcast(self, node: Node, second: Value) -> Value:
        lacks_list = "list" in node and "list" not in self._input(node, 1)
        return self._graph("Unsqueeze", second, [1]) if lacks_list else second
