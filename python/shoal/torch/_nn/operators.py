"""The operators of a model's graph in PyTorch. src/graph/operators.h says what each computes.

A tensor has the shape [rows, width], and a list tensor [rows, slots, width]. The slots that pad a list hold any values.
"""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from shoal.torch._nn.fields import FieldRows

Node = Mapping[str, Any]


class ForwardPass:
    """Runs a graph's `nodes`, by their numbers, on one batch. It has a method for each operator."""

    def __init__(
        self,
        module: nn.Module,
        nodes: Mapping[int, Node],
        dense: Tensor,
        embeddings: FieldRows,
        linear_weights: FieldRows,
    ) -> None:
        self._module, self._nodes, self._dense = module, nodes, dense
        self._embeddings, self._linear_weights = embeddings, linear_weights

    def run(self) -> Tensor:
        tensors: dict[int, Tensor] = {}
        for number, node in self._nodes.items():
            result: Tensor = getattr(self, node["op"])(node, *[tensors[each] for each in node["inputs"]])
            tensors[number] = result
        return result

    def dense(self, node: Node) -> Tensor:
        return self._dense

    def lookup(self, node: Node) -> Tensor:
        return self._embeddings.side_by_side(node["fields"], node["pooling"])

    def wide_sum(self, node: Node) -> Tensor:
        return self._linear_weights.stacked(node["fields"], node["pooling"]).sum(1)

    def list_lookup(self, node: Node) -> Tensor:
        return self._embeddings.of(node["field"])

    def list_sum(self, node: Node, x: Tensor) -> Tensor:
        return (x * self._embeddings.is_id(self._nodes[node["inputs"][0]]["list"])).sum(1)

    def linear(self, node: Node, x: Tensor) -> Tensor:
        result: Tensor = self._module.get_submodule(node["name"])(x)
        return result

    batch_norm = piecewise_linear = linear

    def hidden_layer(self, node: Node, x: Tensor) -> Tensor:
        """Runs the nodes that `fuse_hidden_layers` has made one, with the module's own activation and dropout."""
        module: Any = self._module
        if "within" in node:
            name, start, stop = node["within"]
            layers = list(module.get_submodule(name))[start:stop]
        else:
            layers = [module.get_submodule(node["name"])]
        for layer in layers:
            x = module.dropout(module.activation(layer(x)))
        return x

    def output_bias(self, node: Node, x: Tensor) -> Tensor:
        return x + self._module.get_parameter(node["name"])

    def activation(self, node: Node, x: Tensor) -> Tensor:
        function = node["function"].replace("-", "_")
        result: Tensor = getattr(nn.functional, function)(x)
        return result

    def dropout(self, node: Node, x: Tensor) -> Tensor:
        return nn.functional.dropout(x, node["probability"], self._module.training)

    def pair_sum(self, node: Node, x: Tensor) -> Tensor:
        vectors = _as_vectors(x, node["size"])
        return 0.5 * (vectors.sum(1).square() - vectors.square().sum(1)).sum(1, keepdim=True)

    def pair_dots(self, node: Node, x: Tensor) -> Tensor:
        vectors = _as_vectors(x, node["size"])
        count = vectors.shape[1]
        later, earlier = torch.tril_indices(count, count, -1, device=x.device)
        return torch.bmm(vectors, vectors.transpose(1, 2)).flatten(1).index_select(1, later * count + earlier)

    def add(self, node: Node, a: Tensor, b: Tensor) -> Tensor:
        return a + _broadcast(b, a)

    def multiply(self, node: Node, a: Tensor, b: Tensor) -> Tensor:
        return a * _broadcast(b, a)

    def scale(self, node: Node, x: Tensor) -> Tensor:
        return x * float(node["factor"])

    def sum(self, node: Node, x: Tensor) -> Tensor:
        return _as_vectors(x, node["size"]).sum(1)

    def softmax(self, node: Node, x: Tensor) -> Tensor:
        return _as_vectors(x, node["size"]).softmax(2).flatten(1)

    def log_sum_exp(self, node: Node, x: Tensor) -> Tensor:
        return x.logsumexp(1, keepdim=True)

    def batched_product(self, node: Node, a: Tensor, b: Tensor) -> Tensor:
        inner = node["inner"]
        a, b = _as_vectors(a, inner), b.reshape(b.shape[0], inner, b.shape[1] // inner)
        return (a * b if inner == 1 else torch.bmm(a, b)).flatten(1)

    def concat(self, node: Node, *parts: Tensor) -> Tensor:
        return torch.cat(parts, -1)

    def slice(self, node: Node, x: Tensor) -> Tensor:
        return x.narrow(-1, node["first"], node["size"])


def _as_vectors(x: Tensor, size: int) -> Tensor:
    return x.reshape(x.shape[0], x.shape[1] // size, size)


def _broadcast(x: Tensor, to: Tensor) -> Tensor:
    return x.unsqueeze(1) if x.dim() < to.dim() else x
