"""The inputs of `--statistics` in ONNX. src/prepare/target_statistic.h says how a row gets its keys."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from shoal import _core
from shoal._export.graph import Graph, Value

_LEAST_KEY = np.iinfo(np.int64).min


def add_statistics(
    graph: Graph, statistics: _core.ExportedStatistics, numbers: Value | None, field_keys: Mapping[str, Value]
) -> Value:
    """Returns the inputs of all statistics.

    Args:
        numbers: The dense columns before any step.
        field_keys: The keys of the ids in each of `statistics.fields`, as [rows].
    """
    members = [graph("Unsqueeze", field_keys[name], [1]) for name in statistics.fields]
    if statistics.buckets:
        members.append(_bucket_keys(graph, statistics.buckets, numbers))
    keys = _combine(graph, statistics.terms, graph.join(members))

    # Each statistic's list begins with a place for the keys that it lacks.
    known, inputs = [], []
    for own_keys, own_inputs, of_unseen in statistics.tables():
        order = own_keys.argsort(kind="stable")
        known.append(np.concatenate([[_LEAST_KEY], own_keys[order]]))
        inputs += [of_unseen, own_inputs[order]]
    found = graph.search(known, keys)
    places = graph("Where", graph("Equal", found.items, keys), found.places, found.firsts)
    return graph("Flatten", graph("Gather", np.concatenate(inputs), places))


def _bucket_keys(graph: Graph, buckets: Sequence[_core.ExportedBuckets], numbers: Value | None) -> Value:
    # NaN reaches no item at all, so it stays at the first, and any number reaches the second.
    edges = [np.array([-np.inf, -np.inf, *each.edges], np.float32) for each in buckets]
    found = graph.search(edges, graph("Gather", numbers, [each.column for each in buckets], axis=1))
    return graph("Gather", [key for each in buckets for key in each.keys], found.places)


def _combine(graph: Graph, terms: Sequence[Sequence[tuple[int, int]]], members: Value) -> Value:
    """Returns each statistic's key: the sum of its members' keys times their factors, which wraps around."""
    total = None
    for i in range(max(map(len, terms))):
        places, factors = zip(*(own[i] if i < len(own) else (0, 0) for own in terms), strict=True)
        term = graph("Mul", graph("Gather", members, places, axis=1), factors)
        total = graph("Add", total, term) if total else term
    assert total is not None
    return total
