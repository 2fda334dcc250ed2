"""Divides a model's outputs among its labels. Each label has a head, which says which outputs are its own."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from shoal import _core

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    Floats = NDArray[np.float32]

MULTICLASS = "multiclass"


def by_label(predictions: Floats, heads: Sequence[_core.Head]) -> dict[str, Floats]:
    """Returns each label's part of the predictions, which is a matrix for a multi-class label.

    A single label gets them all, because a user's module may give any number of values for it.
    """
    if len(heads) == 1:
        return {heads[0].label: predictions}
    return {head.label: predictions[:, outputs_of(head)].copy() for head in heads}


def as_columns(predictions: Floats, schema: _core.Schema) -> dict[str, Any]:
    """Returns the columns that `shoal predict` writes. Predicted classes are a list, with None for a bad row."""
    import numpy as np

    columns: dict[str, Any] = {}
    heads = schema.heads
    for head, own in zip(heads, by_label(predictions, heads).values(), strict=True):
        if head.task != MULTICLASS:
            columns[head.column] = own
            continue
        likeliest = np.array(head.classes, object)[own.argmax(1)]
        likeliest[np.isnan(own[:, 0])] = None
        columns[head.column] = likeliest.tolist()
        columns.update(zip(schema.output_names[outputs_of(head)], own.T.copy(), strict=True))
    return columns


def outputs_of(head: _core.Head) -> int | slice:
    """Returns the index of a label's output, or the slice of those of its classes."""
    return slice(head.first, head.first + head.width) if head.task == MULTICLASS else head.first
