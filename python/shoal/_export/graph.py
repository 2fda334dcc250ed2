"""Builds an ONNX graph, one operator at a time."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from shoal import _core
from shoal._common.errors import InputError, Message, Option

Value = str
"""The name of a tensor in the graph."""

_ML = "ai.onnx.ml"
# A protocol buffer holds less than 2 GiB. Weights can lie in a second file, but the text of ids cannot.
_MOST_BYTES_INSIDE = 1 << 30
_MOST_BYTES_OF_IDS = 1900 << 20
# ONNX Runtime needs small constants, such as shapes, before it reads that file, and it maps large ones by the page.
_LEAST_BYTES_OUTSIDE = 1024
_PAGE_BYTES = 4096


class Output(NamedTuple):
    """One output of the file, whose shape is the number of rows followed by `shape`."""

    name: str
    value: Value
    shape: tuple[int, ...] = ()


class Found(NamedTuple):
    """The result of `Graph.search`: for each value, the last item of its list that it reaches, or else the first."""

    places: Value
    """They count through all lists, one after the other."""
    items: Value
    firsts: NDArray[np.int64]
    """Each list begins at this place."""


class Graph:
    """An ONNX graph under construction. Calling it with an operator's name adds a node and returns its output."""

    def __init__(self) -> None:
        self._inputs: list[onnx.ValueInfoProto] = []
        self._nodes: list[onnx.NodeProto] = []
        self._constants: dict[Value, NDArray[Any]] = {}
        self._reserved = 0

    def input(self, name: str, is_text: bool, *shape: int | str) -> Value:
        """Adds an input of strings or floats, whose shape is the number of rows followed by `shape`."""
        kind = onnx.TensorProto.STRING if is_text else onnx.TensorProto.FLOAT
        self._inputs.append(helper.make_tensor_value_info(name, kind, ["rows", *shape]))
        return name

    def __call__(self, operator: str, *inputs: Any, **attributes: Any) -> Value:
        """Adds a node. An input that is no `Value` becomes a constant of int64, bool or float32."""
        names = [each if isinstance(each, str) else self._constant(np.asarray(each)) for each in inputs]
        output, domain = f"shoal/{operator}{len(self._nodes)}", _ML if operator == "LabelEncoder" else ""
        self._nodes.append(helper.make_node(operator, names, [output], domain=domain, **attributes))
        return output

    def reserve(self, size: int, purpose: str) -> None:
        """Counts bytes that must lie in the graph's own file, and raises once they no longer fit."""
        self._reserved += size
        if self._reserved > _MOST_BYTES_OF_IDS:
            raise InputError(
                Message(
                    f"with {purpose}, the graph's ids take {self._reserved:,} bytes, and an ONNX file has room for"
                    f" {_MOST_BYTES_OF_IDS:,}. Train with ",
                    Option("--min-count"),
                    " to keep fewer, or export the vectors.",
                )
            )

    def sum(self, values: Value, axis: int, keep: bool = False) -> Value:
        return self("ReduceSum", values, [axis], keepdims=int(keep))

    def join(self, parts: Sequence[Value | None]) -> Value:
        """Concatenates those parts that are not None along the last axis."""
        return self("Concat", *filter(None, parts), axis=-1)

    def zeros(self, width: int) -> Value:
        """Returns so many zeros for each row."""
        return self(
            "ConstantOfShape", self.join([self("Shape", self._inputs[0].name, end=1), self("Identity", [width])])
        )

    def search(self, lists: Sequence[NDArray[Any]], values: Value) -> Found:
        """Finds each column of `values` in its own rising list, by one binary search for all."""
        sizes = np.array([len(each) for each in lists], np.int64)
        firsts = sizes.cumsum() - sizes
        items, lasts = self._constant(np.concatenate(lists)), self._constant(firsts + sizes - 1)
        places = self._constant(firsts)
        for level in reversed(range(max(int(sizes.max()) - 1, 1).bit_length())):
            further = self("Min", self("Add", places, 1 << level), lasts)
            places = self("Where", self("LessOrEqual", self("Gather", items, further), values), further, places)
        return Found(places, self("Gather", items, places), firsts)

    def cast(self, values: Value, kind: str) -> Value:
        return self("Cast", values, to=getattr(onnx.TensorProto, kind))

    def save(self, outputs: Sequence[Output], path: str) -> None:
        """Writes the graph. Weights that are too large for that file go to a second one, named `path` + ".data"."""
        nodes, results = [*self._nodes], []
        for name, value, shape in outputs:
            if any(each.name == name for each in self._inputs):
                raise InputError(f"a column is named {name!r}, as the output of an ONNX model is.")
            nodes.append(helper.make_node("Identity", [value], [name]))
            results.append(helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["rows", *shape]))
        model = helper.make_model(
            helper.make_graph(nodes, "shoal", self._inputs, results),
            opset_imports=[helper.make_opsetid("", 17), helper.make_opsetid(_ML, 2)],
            ir_version=8,
            producer_name="shoal",
            producer_version=_core.version(),
        )
        if self._reserved + sum(values.nbytes for values in self._constants.values()) <= _MOST_BYTES_INSIDE:
            model.graph.initializer.extend(_tensor(name, values, None) for name, values in self._constants.items())
        else:
            with open(f"{path}.data", "wb") as file:
                model.graph.initializer.extend(_tensor(name, values, file) for name, values in self._constants.items())
        onnx.save_model(model, path, "protobuf")

    def _constant(self, values: NDArray[Any]) -> Value:
        values = values.astype({"i": np.int64, "b": np.bool_}.get(values.dtype.kind, np.float32), "C", copy=False)
        name = f"shoal/constant{len(self._constants)}"
        self._constants[name] = values
        return name


def _tensor(name: str, values: NDArray[Any], file: BinaryIO | None) -> onnx.TensorProto:
    """Returns a constant. A large one goes to the file, if there is one, without passing through a protocol buffer."""
    if file is None or values.nbytes < _LEAST_BYTES_OUTSIDE:
        return numpy_helper.from_array(values, name)
    file.write(bytes(-file.tell() % _PAGE_BYTES))
    place = {"location": os.path.basename(file.name), "offset": file.tell(), "length": values.nbytes}
    file.write(values.data)
    return onnx.TensorProto(
        name=name,
        dims=values.shape,
        data_type=helper.np_dtype_to_tensor_dtype(values.dtype),
        data_location=onnx.TensorProto.EXTERNAL,
        external_data=[onnx.StringStringEntryProto(key=key, value=str(value)) for key, value in place.items()],
    )
