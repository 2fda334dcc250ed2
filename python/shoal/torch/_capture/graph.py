"""Builds a graph of the engine's operators, in the JSON of a manifest, and knows where each element lies in it."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shoal.torch._capture.program import CaptureError, Elements, Floats, Operation, Program, View
from shoal.torch._capture.tables import FROZEN, Update

Weights = View | Floats
"""A parameter of the graph holds some values of a tensor of the module, or else constants."""


class GraphBuilder:
    """Appends nodes and parameters to a graph, and brings elements into the order in which an operator needs them.

    Args:
        update_of: Returns the update of a tensor of the module, by its name.
    """

    def __init__(self, program: Program, update_of: Callable[[str], Update]) -> None:
        self.nodes: list[dict[str, Any]] = []
        self.parameters: dict[str, tuple[Weights, Update]] = {}
        self._program, self._update_of = program, update_of
        self._widths: list[int] = []
        self._node_of = np.full(program.size, -1, np.int32)
        self._column_of = np.zeros(program.size, np.int64)
        self._tensors: dict[bytes, int] = {}
        self._taken: dict[str, NDArray[np.bool_]] = {}
        """These values of each of the module's tensors belong to a parameter of the graph."""

    def add(self, op: str, width: int, *inputs: int, **members: Any) -> int:
        self.nodes.append({"op": op, "inputs": list(inputs), **members})
        self._widths.append(width)
        return len(self.nodes) - 1

    def place(self, elements: Elements, node: int, first: int = 0) -> None:
        """Notes that a node gives the elements, in their order and from the column `first` on."""
        self._node_of[elements.ravel()] = node
        self._column_of[elements.ravel()] = first + np.arange(elements.size)

    def columns_of(self, elements: Elements) -> Elements:
        """Returns numbers that are consecutive where the elements lie side by side."""
        self._add_plain_parameters(elements)
        return self._node_of[elements].astype(np.int64) * self._program.size + self._column_of[elements]

    def tensor(self, elements: Elements, may_be_view: bool = True) -> int:
        """Returns a node that gives just these elements."""
        elements = elements.ravel()
        if (key := elements.tobytes()) not in self._tensors:
            self._tensors[key] = self._arrange(elements)
        node = self._tensors[key]
        if not may_be_view and self.nodes[node]["op"] in ("dense", "slice"):
            node = self._tensors[key] = self.add("gather", len(elements), node, columns=list(range(len(elements))))
        return node

    def free_name(self, name: str, suffixes: Collection[str] = ("",)) -> str:
        """Returns the name, with a number if a parameter has it already with one of the suffixes."""
        candidates = (f"{name}_{number}" if number else name for number in range(len(self.parameters) + 1))
        return next(each for each in candidates if not any(each + suffix in self.parameters for suffix in suffixes))

    def add_parameter(self, name: str, weights: Weights, update: Update | None = None) -> None:
        """Raises a `CaptureError` if another parameter holds any of the same values, as they would then drift apart."""
        if isinstance(weights, View):
            is_taken = self._taken.setdefault(weights.name, np.zeros(self._program.sizes[weights.name], bool))
            expected = np.count_nonzero(is_taken) + math.prod(weights.shape)
            weights.within(is_taken)[...] = True
            if np.count_nonzero(is_taken) != expected:
                raise CaptureError(f"it uses {weights.name} in two ways for which the engine needs separate weights")
        self.parameters[name] = (
            weights,
            update or (self._update_of(weights.name) if isinstance(weights, View) else FROZEN),
        )

    def _add_plain_parameters(self, elements: Elements) -> None:
        unplaced = elements[self._node_of[elements] < 0]
        for each in self._program.sources(unplaced):
            if each.kind == "parameter":
                self.place(each.elements, self._parameter_node(View.whole(each.settings["name"], each.width), each))

    def _parameter_node(self, weights: Weights, operation: Operation | None = None) -> int:
        name = self.free_name(weights.name if isinstance(weights, View) else "constant")
        self.add_parameter(name, weights)
        size = weights.shape[0]
        return self.add("parameter", size, name=name, size=size, is_constant=not (operation and operation.learns))

    def _arrange(self, elements: Elements) -> int:
        """Concatenates the nodes that the elements hold whole and once, and slices or gathers what lies between."""
        self._add_plain_parameters(elements)
        nodes, columns = self._node_of[elements].astype(np.int64), self._column_of[elements]
        if (is_constant := nodes < 0).any():
            values = self._program.values_of(elements[is_constant])
            assert values is not None
            nodes[is_constant], columns[is_constant] = self._parameter_node(values), np.arange(len(values))
        starts = np.flatnonzero(np.append(True, (np.diff(nodes) != 0) | (np.diff(columns) != 1)))
        sizes, own = np.diff(starts, append=len(nodes)), nodes[starts]
        is_whole = (sizes > 1) & (sizes == np.array(self._widths)[own]) & (np.bincount(own)[own] == 1)
        cuts = starts[1:][is_whole[1:] | is_whole[:-1]]
        parts = [self._select(*each) for each in zip(np.split(nodes, cuts), np.split(columns, cuts), strict=True)]
        return parts[0] if len(parts) == 1 else self.add("concat", len(nodes), *parts)

    def _select(self, nodes: Elements, columns: Elements) -> int:
        inputs, places = np.unique(nodes, return_inverse=True)
        widths, size = np.array([self._widths[each] for each in inputs]), len(nodes)
        if len(inputs) > 1 or (np.diff(columns) != 1).any():
            firsts = widths.cumsum() - widths
            return self.add("gather", size, *inputs.tolist(), columns=(firsts[places] + columns).tolist())
        node = int(inputs[0])
        return node if size == widths[0] else self.add("slice", size, node, first=int(columns[0]), size=size)
