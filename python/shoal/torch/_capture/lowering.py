"""Turns a traced program into a graph of the engine's operators. src/graph/operators.h says what each computes."""

from __future__ import annotations

import collections
import hashlib
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from shoal.torch._capture.graph import GraphBuilder, Weights
from shoal.torch._capture.program import CaptureError, Elements, Operation, Program, View, run_length
from shoal.torch._capture.tables import FROZEN, Row, TableLayout, Update

_PLACED_EARLIER = ("dense", "ids", "lookup", "constant", "parameter")
_ELEMENTWISE = ("add", "multiply", "mask", "scale", "function", "activation")
_NORM_PARAMETERS = (".weight", ".bias", ".running_mean", ".running_var")


@dataclass(frozen=True)
class Lowered:
    """A module's graph, and where the module has the graph's weights. It serves all modules of the same shape."""

    graph: dict[str, Any]
    places: list[int]
    """Each field of the graph has the id in this place of a row whose lists are padded."""
    parameters: dict[str, tuple[Weights, Update]]
    rows: list[Row]
    table_updates: list[list[tuple[int, Update]]]

    def checksum(self) -> str:
        frozen = [name for name, (_, update) in self.parameters.items() if update == FROZEN]
        return hashlib.sha256(json.dumps([self.graph, self.places, frozen]).encode()).hexdigest()[:16]


def lower(
    program: Program, outputs: Elements, dense: int, numberings: Sequence[int], update_of: Callable[[str], Update]
) -> Lowered:
    """Returns the graph that gives the `outputs`. The last two arguments are as `TableLayout` takes them."""
    operations = list(program.needed_for(outputs))[::-1]
    operands = [outputs, *(operand for each in operations for operand in each.operands)]
    tables = TableLayout(program, operations, operands, numberings, update_of)
    graph = GraphBuilder(program, update_of)
    _Lowering(program, graph, tables, operations, operands).run()
    if (last := graph.tensor(outputs)) != len(graph.nodes) - 1:
        graph.add("concat", len(outputs), last)
    fields = [{"table": tables.table_of(place), "is_list": False} for place in tables.places]
    described = {"dense": dense, "tables": tables.widths, "fields": fields, "nodes": graph.nodes}
    return Lowered(described, tables.places, graph.parameters, list(tables.rows.values()), tables.updates)


class _Lowering:
    """Adds the nodes for a program's operations, with a method for each kind."""

    def __init__(
        self,
        program: Program,
        graph: GraphBuilder,
        tables: TableLayout,
        operations: Sequence[Operation],
        operands: Sequence[Elements],
    ) -> None:
        self._program, self._graph, self._tables, self._operations = program, graph, tables, operations
        self._layers: dict[View, str] = {}
        self._separate_biases = self._find_separate_biases(operands)
        self._orders = self._choose_orders()

    def run(self) -> None:
        self._add_inputs()
        for each in self._operations:
            if each.kind in _PLACED_EARLIER or each is self._tables.wide_sum:
                continue
            order = self._orders.get(each, slice(None))
            try:
                node = getattr(self, each.kind)(each, *(operand[order] for operand in each.operands))
            except CaptureError as error:
                raise CaptureError(f"{error}{each.origin}") from None
            self._graph.place(each.elements[order], node)

    def _add_inputs(self) -> None:
        graph, tables = self._graph, self._tables
        starts = {}
        for table, width in enumerate(tables.widths):
            fields = [i for i, place in enumerate(tables.places) if tables.table_of(place) == table]
            node = graph.add("lookup", len(fields) * width, fields=fields, pooling="sum")
            starts.update({tables.places[field]: (node, i * width) for i, field in enumerate(fields)})
        for place, part, elements in tables.reads:
            graph.place(elements, starts[place][0], starts[place][1] + tables.column_of(place, part))
        if tables.wide_sum:
            fields = sorted(map(tables.places.index, tables.wide_places))
            graph.place(tables.wide_sum.elements, graph.add("wide_sum", 1, fields=fields, size=1, pooling="sum"))
        for each in self._operations:
            if each.kind == "dense":
                graph.place(each.elements, graph.add("dense", each.width))

    def _choose_orders(self) -> dict[Operation, Elements]:
        """Lets an elementwise operation give its results in a reader's order, if it must copy its operands anyway."""
        orders: dict[Operation, Elements] = {}
        for reader in reversed(self._operations):
            for operand in (each[orders.get(reader, slice(None))].ravel() for each in reader.operands):
                source = self._program.source(operand)
                if (
                    source is None
                    or source.kind not in _ELEMENTWISE
                    or not len(operand) == len(set(operand)) == source.width
                ):
                    continue
                if all(len(np.unique(each)) < source.width for each in source.operands):
                    orders.setdefault(source, operand - source.start)
        return orders

    def _find_separate_biases(self, operands: Sequence[Elements]) -> set[str]:
        """Returns the parameters that cannot be part of a linear layer, because they have other uses too."""
        pairs = {
            (weights if isinstance(weights := each.settings["weights"], View) else each, each.settings["bias"])
            for each in self._operations
            if each.kind == "linear"
        }
        uses = collections.Counter(item for pair in pairs for item in pair)
        plain = (source for each in operands for source in self._program.sources(each) if source.kind == "parameter")
        return {each.settings["name"] for each in plain} | {
            bias.name for weights, bias in pairs if bias and (uses[weights] > 1 or uses[bias] > 1)
        }

    def _unary(self, operation: Operation, x: Elements) -> int:
        return self._graph.add(operation.kind, operation.width, self._graph.tensor(x), **operation.settings)

    scale = function = activation = dropout = _unary

    def mask(self, operation: Operation, x: Elements, condition: Elements) -> int:
        return self._graph.add("mask", operation.width, self._graph.tensor(x), self._graph.tensor(condition))

    def add(self, operation: Operation, a: Elements, b: Elements) -> int:
        a, b = (b, a) if np.ptp(a) == 0 else (a, b)
        inputs = self._graph.tensor(a), self._graph.tensor(b[:1] if np.ptp(b) == 0 else b)
        return self._graph.add(operation.kind, operation.width, *inputs)

    def multiply(self, operation: Operation, a: Elements, b: Elements) -> int:
        if np.ptp(a) > 0 and np.ptp(b) > 0 and (factors := _as_outer_products(a, b) or _as_outer_products(b, a)):
            return self._product(operation.width, *factors, 1)
        return self.add(operation, a, b)

    def product(self, operation: Operation, a: Elements, b: Elements) -> int:
        return self._product(operation.width, a, b, operation.settings["inner"])

    def _product(self, width: int, a: Elements, b: Elements, inner: int) -> int:
        graph = self._graph
        return graph.add("batched_product", width, graph.tensor(a), graph.tensor(b), inner=inner, groups=len(a))

    def sum(self, operation: Operation, lines: Elements) -> int:
        """Reduces as many lines at once as lie side by side."""
        size = run_length(np.diff(self._graph.columns_of(lines[:, 0])) == 1)
        size = size if len(lines) % size == 0 else 1
        x = self._graph.tensor(lines.reshape(-1, size, lines.shape[1]).swapaxes(1, 2))
        return self._graph.add(operation.kind, operation.width, x, size=size, groups=len(lines) // size)

    max = sum

    def softmax(self, operation: Operation, vectors: Elements) -> int:
        return self._graph.add(operation.kind, operation.width, self._graph.tensor(vectors), size=vectors.shape[1])

    pair_sum = pair_dots = softmax

    def linear(self, operation: Operation, lines: Elements) -> int:
        graph, weights, bias = self._graph, operation.settings["weights"], operation.settings["bias"]
        has_bias = bias is not None and bias.name not in self._separate_biases
        name = self._layers.get(weights) if isinstance(weights, View) else None
        if name is None:
            own = weights.name.removesuffix(".weight") if isinstance(weights, View) else "constant"
            name = graph.free_name(own, (".weight", ".bias") if has_bias else (".weight",))
            graph.add_parameter(f"{name}.weight", weights)
            if has_bias:
                graph.add_parameter(f"{name}.bias", bias)
            self._layers.update({weights: name} if isinstance(weights, View) else {})
        members = {"outputs": weights.shape[0], "has_bias": has_bias, "is_wide": False, "groups": len(lines)}
        node = graph.add("linear", operation.width, graph.tensor(lines, len(lines) == 1), name=name, **members)
        if bias is None or has_bias:
            return node
        return graph.add(
            "add", operation.width, node, graph.tensor(np.tile(self._program.elements_of(bias), len(lines)))
        )

    def batch_norm(self, operation: Operation, lines: Elements) -> int:
        graph, settings, units = self._graph, operation.settings, lines.shape[1]
        x = graph.tensor(lines, len(lines) == 1)
        weight, bias, means, variances = settings["tensors"]
        name = graph.free_name(means.name.removesuffix(".running_mean"), _NORM_PARAMETERS)
        graph.add_parameter(f"{name}.weight", weight or np.ones(units, np.float32))
        graph.add_parameter(f"{name}.bias", bias or np.zeros(units, np.float32))
        graph.add_parameter(f"{name}.running_mean", means, Update(rate=settings["momentum"]))
        graph.add_parameter(f"{name}.running_var", variances, Update(rate=settings["momentum"]))
        return graph.add("batch_norm", operation.width, x, name=name, groups=len(lines), epsilon=settings["epsilon"])

    def unknown(self, operation: Operation) -> int:
        raise CaptureError(f"it uses {operation.settings['what']}")


def _as_outer_products(a: Elements, b: Elements) -> tuple[Elements, Elements] | None:
    """Returns two matrices, if each pair of their lines has an outer product that holds the next values of a * b."""
    n = run_length(np.diff(a) == 0)
    if n == 1 or len(a) % n or np.ptp(a.reshape(-1, n), 1).any():
        return None
    lines = b.reshape(-1, n)
    m = run_length((lines[1:] == lines[0]).all(1))
    if len(lines) % m or np.ptp(lines.reshape(-1, m, n), 1).any():
        m = 1
    return a[::n].reshape(-1, m), lines[::m]
