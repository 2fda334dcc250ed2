"""A model's columns as ONNX inputs, with its preprocessing and its vocabulary."""

from __future__ import annotations

import re

import numpy as np

from shoal import _core
from shoal._onnx.graph import Graph, Value
from shoal.inputs import group_vectors


def dense_and_rows(graph: Graph, model: _core.Model, ids: _core.KnownIds) -> tuple[Value | None, Value | None]:
    """The scaled dense columns, and the table row of each field as [rows, fields, width]. None if there are none."""
    dense, buckets = _dense(graph, model) if model.schema.dense else (None, {})
    rows = []
    for name, slots in zip(model.schema.sparse, model.schema.slots, strict=True):
        if slots > 1:
            texts = graph.input(name, True, f"ids of {name}")
        else:
            texts = buckets.get(name) or graph("Unsqueeze", graph.input(name, True), [1])
        rows.append(_look_up(graph, model, ids, name, texts, slots > 1))
    return dense, graph.join([*rows]) if rows else None


def _dense(graph: Graph, model: _core.Model) -> tuple[Value, dict[str, Value]]:
    """Also the ids of the columns of buckets."""
    names, scaler = model.schema.dense, model.inputs().scaler
    values = graph.join(
        [
            graph("Unsqueeze", graph.input(name, False), [1]) if own == [name] else graph.input(name, False, len(own))
            for name, own in group_vectors(names).items()
        ]
    )
    buckets, is_scaled = {}, np.full(len(names), not scaler.enabled)
    for step, column, numbers in _core.dense_steps(model):
        is_own = np.arange(len(names)) == column
        if step == "buckets":
            buckets[f"{names[column]}.bucket"] = _bucket(graph, graph("Gather", values, [column], axis=1), numbers)
        elif step == "impute":
            values = graph("Where", graph("And", is_own, graph("IsNaN", values)), numbers[0], values)
        else:
            own = _log(graph, values) if step == "log" else graph("Mul", graph("Sub", values, numbers[0]), numbers[1])
            values = graph("Where", is_own, own, values)
            is_scaled |= is_own
    is_missing = graph("IsNaN", values)
    if scaler.enabled:
        usual = graph("Mul", graph("Sub", _log(graph, values), scaler.means), scaler.factors)
        values = graph("Where", is_scaled, values, graph("Clip", usual, -scaler.limit, scaler.limit))
    return graph("Where", is_missing, 0.0, values), buckets


def _log(graph: Graph, values: Value) -> Value:
    """ONNX has no log1p, and in single precision the 1 would swallow small values."""
    sizes = graph("Add", graph.cast(graph("Abs", values), "DOUBLE"), graph.cast(graph("Identity", 1.0), "DOUBLE"))
    return graph("Mul", graph("Sign", values), graph.cast(graph("Log", sizes), "FLOAT"))


def _bucket(graph: Graph, values: Value, edges: list[float]) -> Value:
    number = graph.sum(graph.cast(graph("GreaterOrEqual", values, [-np.inf, *edges]), "INT64"), 1, keep=True)
    # NaN passes no edge at all.
    names = ["", *map(str, range(len(edges) + 1))]
    return graph("LabelEncoder", number, keys_int64s=range(len(names)), values_strings=names)


def _other_spellings(text: bytes) -> list[bytes]:
    """The usual ones that the engine takes for the same id."""
    if text in (b"true", b"false"):
        return [text.title(), text.upper()]
    return [text + b".0"] if re.fullmatch(rb"0|-?[1-9]\d*", text) else []


def _look_up(graph: Graph, model: _core.Model, ids: _core.KnownIds, name: str, texts: Value, is_list: bool) -> Value:
    known, rows = ids.rows_of(name, "ONNX")
    numbers = {text.encode(errors="surrogateescape"): number for number, text in enumerate(known)}
    numbers.update({other: number for text, number in numbers.items() for other in _other_spellings(text)})
    missing = numbers.get(b"", len(rows))
    numbers.update({text.encode(): missing for text in ["", *model.schema.na]})
    places = graph(
        "LabelEncoder",
        texts,
        keys_strings=list(numbers),
        values_int64s=list(numbers.values()),
        default_int64=len(known),
    )
    found = graph("Gather", np.concatenate([rows, rows[-1:]]), places)
    if not is_list:
        return found

    # Empty texts pad a list, and the first of a list without any id stands for a missing value.
    is_id = graph.cast(graph("Not", graph("Equal", places, missing)), "FLOAT")
    is_first = graph("Equal", graph("CumSum", graph("Max", is_id, 1.0), 1), 1.0)
    is_empty = graph("Equal", graph.sum(is_id, 1, keep=True), 0.0)
    counts = graph("Unsqueeze", graph("Add", is_id, graph.cast(graph("And", is_first, is_empty), "FLOAT")), [2])
    if model.options.pooling == "max":
        return graph("ReduceMax", graph("Where", graph.cast(counts, "BOOL"), found, -np.inf), axes=[1])
    total = graph.sum(graph("Mul", found, counts), 1, keep=True)
    return total if model.options.pooling == "sum" else graph("Div", total, graph.sum(counts, 1, keep=True))
