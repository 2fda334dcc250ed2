"""Copies weights between a module's tensors and the engine's model of its graph."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from shoal import _core
from shoal._common.errors import InputError
from shoal.torch._capture.lowering import Lowered
from shoal.torch._capture.program import CaptureError, Elements, TablePart, View
from shoal.torch._capture.tables import INDEX, Row
from shoal.torch._nn.modules import named_tensors

# Above this, float32 cannot hold every integer.
_MOST_EXACT_INDICES = 2**24 + 1


def describe_weights(lowered: Lowered, module: nn.Module) -> dict[str, Any]:
    """Returns where the module has the graph's weights, as the JSON that a captured model stores."""
    views = {name: weights for name, (weights, _) in lowered.parameters.items() if isinstance(weights, View)}
    parts = [(row, column, part) for row in lowered.rows for column, part in row.parts.items() if part.name]
    held = {view.name for view in views.values()} | {part.name for _, _, part in parts}
    return {
        "shapes": {name: list(each.shape) for name, each in named_tensors(module).items() if name in held},
        "buffers": _checksums_of_other_buffers(module, held),
        "layers": {name: view._asdict() for name, view in views.items()},
        "tables": [
            {"field": row.field, "table": row.table, "column": column, **part._asdict()} for row, column, part in parts
        ],
    }


def with_weights_of(
    module: nn.Module, blank: _core.Model, lowered: Lowered, indices_in_use: Callable[[int], Elements | None]
) -> _core.Model:
    """Returns the model with the module's weights. The function gives those indices of a field that must get a row."""
    tensors = {name: each.detach().numpy() for name, each in named_tensors(module).items() if each.numel()}
    layers = {
        name: np.ascontiguousarray(own.within(tensors[own.name].ravel())) if isinstance(own, View) else own
        for name, (own, _) in lowered.parameters.items()
    }
    names, widths = blank.schema.sparse, blank.table_widths
    tables: list[tuple[list[Any], list[Any]]] = [
        ([np.empty(0, np.uint64)], [np.empty((0, each), np.float32)]) for each in widths
    ]
    owners = {
        part.name: np.zeros(len(tensors[part.name]), bool)
        for row in lowered.rows
        for part in row.parts.values()
        if part.name
    }
    # A column whose indices are shifted to its own range of a table must leave the later ranges to their columns.
    for row in sorted(lowered.rows, key=lambda each: -max(part.offset for part in each.parts.values())):
        keys = blank.row_keys(row.field)
        indices = _take_rows(row, np.flatnonzero(keys), owners, indices_in_use, names[row.field])
        values = np.zeros((len(indices), widths[row.table]), np.float32)
        for column, part in row.parts.items():
            own = indices if part == INDEX else tensors[part.name][part.factor * indices + part.offset]
            values[:, column : column + part.width] = own.reshape(len(indices), part.width)
        tables[row.table][0].append(keys[indices])
        tables[row.table][1].append(values)
    return blank.with_weights(layers, [(np.concatenate(keys), np.concatenate(rows)) for keys, rows in tables])


def _take_rows(
    row: Row,
    indices: Elements,
    are_taken: Mapping[str, Any],
    indices_in_use: Callable[[int], Elements | None],
    column: str,
) -> Elements:
    """Returns the indices whose rows in the module's tables are there and no other id's, and marks those as taken."""
    if INDEX in row.parts.values() and indices.max() >= _MOST_EXACT_INDICES:
        raise CaptureError(f"it computes with the indices of {column!r}, and a float rounds those above 2^24")
    for part in (each for each in row.parts.values() if each.name):
        is_taken, rows = are_taken[part.name], part.factor * indices + part.offset
        is_inside = (rows >= 0) & (rows < len(is_taken))
        is_free = is_inside & ~is_taken[np.where(is_inside, rows, 0)] & (part.factor != 0)
        needed = None if is_free.all() else indices_in_use(row.field)
        # Without data, only the indices past a shifted column's own range can be known to have no ids.
        is_lost = ~is_free & (np.isin(indices, needed) if needed is not None else not is_free[0])
        if is_lost.any():
            if is_inside[is_lost].all():
                raise CaptureError(f"ids of {column!r} share their rows of {part.name} with other ids")
            raise CaptureError(f"ids of {column!r} have indices beyond the {len(is_taken):,} rows of {part.name}")
        is_taken[rows[is_free]] = True
        indices = indices[is_free]
    return indices


@torch.no_grad()
def copy_to_tensors(model: _core.Model, tensors: Mapping[str, Tensor]) -> None:
    """Writes the model's weights to their places in tensors that have the names and shapes of the module's."""
    described, layers = json.loads(model.module_description)["weights"], model.layers()
    arrays = {name: tensors[name].detach().contiguous().numpy() for name in described["shapes"]}
    for name, entry in described["layers"].items():
        view = View(**entry)
        view.within(arrays[view.name])[...] = layers[name].reshape(view.shape)
    field, indices, rows = None, np.empty(0, np.int64), np.empty((0, 0), np.float32)
    for entry in described["tables"]:
        if entry["field"] != field:
            field, (indices, rows) = entry["field"], model.rows_by_index(entry["field"], entry["table"])
        part, first = TablePart(*(entry[name] for name in TablePart._fields)), entry["column"]
        table = arrays[part.name].reshape(-1, part.width)
        table[part.factor * indices + part.offset] = rows[:, first : first + part.width]
    for name, values in arrays.items():
        tensors[name].copy_(torch.from_numpy(values))


def copy_to_module(model: _core.Model, module: nn.Module, folder: str, may_grow: bool) -> None:
    """Gives the module the model's weights, or raises if it is not like the one that was captured."""
    described, tensors = json.loads(model.module_description)["weights"], named_tensors(module)
    shifted = {each["name"] for each in described["tables"] if (each["factor"], each["offset"]) != (1, 0)}
    growing = {each["name"] for each in described["tables"] if may_grow} - shifted
    for name, shape in described["shapes"].items():
        own = list(tensors[name].shape) if name in tensors else None
        if own != shape and not (own and name in growing and own[0] > shape[0] and own[1:] == shape[1:]):
            has = "lacks it" if own is None else f"has {tuple(own)}"
            raise InputError(
                f"{folder}: the weights do not fit this module. {name} has the shape {tuple(shape)}, and the"
                f" module {has}."
            )
    checksums = _checksums_of_other_buffers(module, described["shapes"])
    if changed := [name for name, each in described["buffers"].items() if checksums.get(name) != each]:
        raise InputError(
            f"{folder}: the module's buffer {changed[0]} differs from the one that the model was trained with."
        )
    copy_to_tensors(model, tensors)


def _checksums_of_other_buffers(module: nn.Module, held: Any) -> dict[str, str]:
    """The graph has the values of such buffers as constants, and cannot give them back to a module."""
    return {
        name: hashlib.sha256(each.detach().to(torch.float64).numpy().tobytes()).hexdigest()[:16]
        for name, each in module.named_buffers()
        if name not in held and not name.endswith("num_batches_tracked")
    }
