"""The arithmetic of the built-in models, in ONNX operators."""

from __future__ import annotations

import numpy as np

from shoal import _core
from shoal._export.graph import Graph, Value

_ACTIVATIONS = {"relu": "Relu", "leaky-relu": "LeakyRelu", "tanh": "Tanh", "sigmoid": "Sigmoid"}


def add_network(graph: Graph, model: _core.Model, dense: Value | None, rows: Value | None) -> Value:
    """Returns the predictions for what `add_inputs` gave: probabilities, or numbers on the scale of the labels."""
    output = _Network(graph, model, dense, rows).output()
    if model.options.task == "binary":
        return graph("Sigmoid", output)
    mean, scale = model.label_scale
    return graph("Add", graph("Mul", output, scale), mean)


class _Network:
    """Adds the forward pass of a built-in model to an ONNX graph, from its dense columns and embeddings."""

    def __init__(self, graph: Graph, model: _core.Model, dense: Value | None, rows: Value | None) -> None:
        self._graph, self._options, self._layers = graph, model.options, model.layers()
        self._dense, self._rows = dense, rows
        self._fields, self._dim = len(model.schema.sparse), model.embedding_width
        self._vectors = rows and graph("Slice", rows, [0], [self._dim], [2]) if self._dim else None

    def output(self) -> Value:
        total = self._graph("Reshape", self._graph("Sum", *self._terms()), [-1])
        return self._graph("Add", total, self._layers["bias"])

    def _terms(self) -> list[Value]:
        """Returns the terms whose sum is the output, each of the shape [rows, 1]."""
        graph, options, vectors = self._graph, self._options, self._vectors
        terms = []
        if "wide.weight" in self._layers and self._rows:
            terms.append(graph.sum(graph("Gather", self._rows, [self._dim], axis=2), 1))
        if "wide.weight" in self._layers and self._dense:
            terms.append(self._linear("wide", self._dense, 1))
        if vectors and _core.logit_terms_of(options).pairs:
            total = graph.sum(vectors, 1)
            pair_products = graph("Sub", graph("Mul", total, total), graph.sum(graph("Mul", vectors, vectors), 1))
            terms.append(graph("Mul", graph.sum(pair_products, 1, keep=True), 0.5))
        if "head.weight" in self._layers:
            inputs = (
                self._dlrm_interactions(self._dense) if options.name == "dlrm" and self._dense else self._deep_inputs()
            )
            terms.append(self._linear("head", self._mlp("deep", inputs, options.hidden), 1))
            if options.name == "dcnv2":
                terms.append(self._cross_network(inputs))
        return terms

    def _deep_inputs(self) -> Value:
        """Joins the embeddings, their products if the model has them, and the dense columns."""
        graph, vectors = self._graph, self._vectors
        product = self._options.product if self._options.name in ("pnn", "dlrm") else None
        parts = [vectors and graph("Flatten", vectors)]
        if vectors and product in ("inner", "both"):
            parts.append(self._pair_dots(vectors, self._fields))
        if vectors and product in ("outer", "both"):
            total = graph.sum(vectors, 1, keep=True)
            parts.append(graph("Flatten", graph("MatMul", graph("Transpose", total, perm=[0, 2, 1]), total)))
        return graph.join([*parts, self._dense])

    def _dlrm_interactions(self, dense: Value) -> Value:
        own = self._mlp("bottom", dense, [*self._options.bottom, self._dim])
        vectors = self._graph.join([self._vectors, self._graph("Unsqueeze", own, [1])])
        return self._graph.join([own, self._pair_dots(vectors, self._fields + 1)])

    def _cross_network(self, first: Value) -> Value:
        values, size = first, self._layers["cross_head.weight"].size
        for i in range(self._options.cross_layers):
            values = self._graph("Add", values, self._graph("Mul", first, self._linear(f"cross.{i}", values, size)))
        return self._linear("cross_head", values, 1)

    def _pair_dots(self, vectors: Value, count: int) -> Value | None:
        graph, (later, earlier) = self._graph, np.tril_indices(count, -1)
        if count < 2:
            return None
        dots = graph("Flatten", graph("MatMul", vectors, graph("Transpose", vectors, perm=[0, 2, 1])))
        return graph("Gather", dots, later * count + earlier, axis=1)

    def _mlp(self, name: str, values: Value, sizes: list[int]) -> Value:
        graph, activation = self._graph, self._options.activation
        for i, size in enumerate(sizes):
            values = self._linear(f"{name}.{i}", values, size)
            if self._options.batch_norm:
                keys = ("weight", "bias", "running_mean", "running_var")
                *others, variance = (self._layers[f"{name}.{i}.norm.{key}"] for key in keys)
                values = graph("BatchNormalization", values, *others, variance.clip(0))
            if activation == "silu":
                values = graph("Mul", values, graph("Sigmoid", values))
            else:
                values = graph(_ACTIVATIONS[activation], values)
        return values

    def _linear(self, name: str, values: Value, outputs: int) -> Value:
        bias = [self._layers[f"{name}.bias"]] if f"{name}.bias" in self._layers else []
        return self._graph("Gemm", values, self._layers[f"{name}.weight"].reshape(outputs, -1), *bias, transB=1)
