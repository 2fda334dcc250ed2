"""Builds an ONNX graph, one operator at a time."""

from __future__ import annotations

import os
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from shoal import _core
from shoal._errors import InputError

Value = str
"""The name of a tensor in the graph."""

_OUTPUT = "prediction"
_ML = "ai.onnx.ml"
# A protocol buffer holds less than 2 GB.
_MOST_BYTES_INSIDE = 1 << 30


class Graph:
    def __init__(self) -> None:
        self._inputs: list[onnx.ValueInfoProto] = []
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []
        self._bytes = 0

    def input(self, name: str, is_text: bool, *shape: int | str) -> Value:
        """With a first axis for the rows."""
        if name == _OUTPUT:
            raise InputError(f"a column is named {_OUTPUT!r}, as the output of an ONNX model is.")
        kind = onnx.TensorProto.STRING if is_text else onnx.TensorProto.FLOAT
        self._inputs.append(helper.make_tensor_value_info(name, kind, ["rows", *shape]))
        return name

    def __call__(self, operator: str, *inputs: Any, **attributes: Any) -> Value:
        """An input that is no `Value` becomes a constant: of int64, bool or float32."""
        names = [each if isinstance(each, str) else self._constant(np.asarray(each)) for each in inputs]
        output, domain = f"shoal/{operator}{len(self._nodes)}", _ML if operator == "LabelEncoder" else ""
        self._nodes.append(helper.make_node(operator, names, [output], domain=domain, **attributes))
        return output

    def sum(self, values: Value, axis: int, keep: bool = False) -> Value:
        return self("ReduceSum", values, [axis], keepdims=int(keep))

    def join(self, parts: list[Value | None]) -> Value:
        return self("Concat", *filter(None, parts), axis=1)

    def cast(self, values: Value, kind: str) -> Value:
        return self("Cast", values, to=getattr(onnx.TensorProto, kind))

    def save(self, output: Value, path: str) -> None:
        nodes = [*self._nodes, helper.make_node("Identity", [output], [_OUTPUT])]
        result = helper.make_tensor_value_info(_OUTPUT, onnx.TensorProto.FLOAT, ["rows"])
        model = helper.make_model(
            helper.make_graph(nodes, "shoal", self._inputs, [result]),
            opset_imports=[helper.make_opsetid("", 17), helper.make_opsetid(_ML, 2)],
            ir_version=8,
            producer_name="shoal",
            producer_version=_core.version(),
        )
        model.graph.initializer.extend(self._constants)
        is_large = self._bytes > _MOST_BYTES_INSIDE
        onnx.save_model(
            model, path, "protobuf", save_as_external_data=is_large, location=f"{os.path.basename(path)}.data"
        )

    def _constant(self, values: np.typing.NDArray[Any]) -> Value:
        values = values.astype({"i": np.int64, "b": np.bool_}.get(values.dtype.kind, np.float32))
        self._bytes += values.nbytes
        self._constants.append(numpy_helper.from_array(values, f"shoal/constant{len(self._constants)}"))
        return self._constants[-1].name
