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
    # A binary search runs over all columns at once, so each is padded with infinities to one power of two.
    levels = max(map(len, knots)).bit_length()
    padded = np.full((len(columns), 1 << levels), np.inf, np.float32)
    gaps = padded.copy()
    for i, own in enumerate(knots):
        padded[i, : len(own)] = own
        gaps[i, : max(len(own) - 1, 0)] = np.diff(own)
    firsts = np.arange(len(columns)) << levels
    values = graph("Gather", unscaled, columns, axis=1)
    flat, below = graph("Identity", padded.ravel()), graph("Identity", firsts)
    for level in reversed(range(levels)):
        further = graph("Add", below, 1 << level)
        below = graph("Where", graph("LessOrEqual", graph("Gather", flat, further), values), further, below)
    share = graph("Div", graph("Sub", values, graph("Gather", flat, below)), graph("Gather", gaps.ravel(), below))
    positions = graph("Add", graph.cast(graph("Sub", below, firsts - 1), "FLOAT"), graph("Clip", share, 0.0, 1.0))
    return graph("Where", graph("Or", graph("IsNaN", values), [not own for own in knots]), 0.0, positions)
