"""Follows the indices that a module computes back to the ids that they come from."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from shoal.torch._capture.memory import Argument
from shoal.torch._capture.program import CaptureError, Program, TablePart
from shoal.torch._capture.values import Value


class _Index(NamedTuple):
    """`factor` times the index in one place of a row's ids, plus `offset`. Without a place, it is a constant."""

    place: int | None
    factor: float
    offset: float


def look_up(table: Argument, indices: Value) -> Value:
    """Returns the rows of one of the module's tables."""
    if table.name is None:
        raise CaptureError("the data decides which values it selects, in a tensor that is no parameter or buffer")
    program, row_shape = indices.program, tuple(table.tensor.shape[1:])
    distinct, places = np.unique(indices.elements, return_inverse=True)
    rows = []
    for element in distinct:
        if (index := _whole_index(program, int(element))) is None or index.place is None:
            raise CaptureError(
                f"the indices of {table.name} are not a column's ids, times or plus a constant. A column that was read"
                ' as numbers holds ids once "sparse_columns" names it'
            )
        part = TablePart(table.name, math.prod(row_shape), int(index.factor), int(index.offset))
        rows.append(program.add("lookup", part.width, learns=table.tensor.requires_grad, place=index.place, part=part))
    elements = np.stack(rows)[places.ravel()]
    return Value.of(program, elements, indices.rows.reshape(-1, 1)).reshape(*indices.shape, *row_shape)


def may_train_row(indices: Value, row: int) -> bool:
    """Returns whether the indices of a lookup are ever that of a certain row in training."""
    resolved = (_whole_index(indices.program, int(each)) for each in np.unique(indices.elements))
    own = [
        (each.place, (row - each.offset) / (each.factor or 1)) for each in resolved if each and each.place is not None
    ]
    return any(index % 1 == 0 and indices.program.is_trained_on(place, int(index)) for place, index in own)


def whole_numbers(x: Value) -> Value:
    """Rounds towards 0. Ids that have arrived as floats stay as they are, so that a lookup knows them."""
    distinct, places = np.unique(x.elements, return_inverse=True)
    is_whole = np.array([_whole_index(x.program, int(each)) is not None for each in distinct])[places].reshape(x.shape)
    if is_whole.all():
        return x
    rounded = x.apply("at-least").apply("floor") - (-x).apply("at-least").apply("floor")
    return Value(x.program, np.where(is_whole, x.references, rounded.references))


def _whole_index(program: Program, element: int) -> _Index | None:
    index = _as_index(program, element)
    return index if index and index.factor % 1 == 0 and index.offset % 1 == 0 else None


def _as_index(program: Program, element: int) -> _Index | None:
    operation = program.operations[int(program.numbers_of(np.array(element)))]
    kind, settings, own = operation.kind, operation.settings, element - operation.start
    if kind == "ids":
        return _Index(own, 1, 0)
    if kind == "constant":
        return _Index(None, 0, float(settings["values"][own]))
    if kind not in ("scale", "add", "multiply") and settings.get("function") != "shift":
        return None
    first, *rest = (_as_index(program, int(operand[own])) for operand in operation.operands)
    second = rest[0] if rest else _Index(None, 0, settings["factor" if kind == "scale" else "constant"])
    if first is None or second is None or (first.place is not None and second.place is not None):
        return None
    index, number = (first, second.offset) if second.place is None else (second, first.offset)
    if kind in ("scale", "multiply"):
        return _Index(index.place, index.factor * number, index.offset * number)
    return index._replace(offset=index.offset + number)
