"""The positions of dense values among their columns' knots, in ONNX. src/prepare/knots.h says what they are."""

from __future__ import annotations

import numpy as np

from shoal import _core
from shoal._export.graph import Graph, Value


def add_positions(graph: Graph, model: _core.Model, unscaled: Value | None) -> Value | None:
    """Returns the positions for the dense columns as the steps leave them, or None if the model has no knots."""
    columns, knots = _core.knots_of(model)
    if not columns:
        return None
    lists = [np.array(own or [0], np.float32) for own in knots]
    gaps = np.concatenate([np.diff(own, append=np.inf) for own in lists])
    values = graph("Gather", unscaled, columns, axis=1)
    below = graph.search(lists, values)
    share = graph("Div", graph("Sub", values, below.items), graph("Gather", gaps, below.places))
    whole = graph.cast(graph("Sub", below.places, below.firsts - 1), "FLOAT")
    positions = graph("Add", whole, graph("Clip", share, 0.0, 1.0))
    return graph("Where", graph("Or", graph("IsNaN", values), [not own for own in knots]), 0.0, positions)
