"""A model's columns as ONNX inputs, with its preprocessing and its vocabulary."""

from __future__ import annotations

import re

import numpy as np

from shoal import _core
from shoal._data.features import group_vectors
from shoal._export.graph import Graph, Value

_INTEGER = re.compile(r"0|-?[1-9]\d*")
# The tags and lengths of an id and of its number take this many bytes at most.
_BYTES_BESIDE_AN_ID = 10
_BOOLEAN_DIGITS = {"true": "1", "false": "0"}


def add_inputs(graph: Graph, model: _core.Model, ids: _core.KnownIds) -> tuple[Value | None, Value | None]:
    """Adds the model's columns to the graph.

    Returns:
        The scaled dense columns, and the embedding of each field as [rows, fields, width]. Either is None if the model
        has no such columns.
    """
    dense, buckets = _add_dense(graph, model) if model.schema.dense else (None, {})
    rows = []
    for name, slots, spelling in zip(model.schema.sparse, model.schema.slots, _core.id_spellings(model), strict=True):
        if slots > 1:
            texts = graph.input(name, True, f"ids of {name}")
        else:
            texts = buckets.get(name) or graph("Unsqueeze", graph.input(name, True), [1])
        rows.append(_look_up(graph, model, ids, name, texts, slots, spelling))
    return dense, graph.join([*rows]) if rows else None


def _add_dense(graph: Graph, model: _core.Model) -> tuple[Value, dict[str, Value]]:
    """Returns the preprocessed dense columns, and the ids of each column that QuantileBuckets makes of them."""
    names, scaler = model.schema.dense, model.inputs().scaler
    values = graph.join(
        [
            graph("Unsqueeze", graph.input(name, False), [1]) if own == [name] else graph.input(name, False, len(own))
            for name, own in group_vectors(names).items()
        ]
    )
    is_left_out = graph("IsInf", values)
    for number in _missing_numbers(model.schema.na):
        is_left_out = graph("Or", is_left_out, graph("Equal", values, number))
    values = graph("Where", is_left_out, np.nan, values)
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
        logs = _log(graph, values)
        if scaler.linear:
            logs = graph("Where", np.isin(np.arange(len(names)), scaler.linear), values, logs)
        standardized = graph("Mul", graph("Sub", logs, scaler.means), scaler.factors)
        values = graph("Where", is_scaled, values, graph("Clip", standardized, -scaler.limit, scaler.limit))
    return graph("Where", is_missing, 0.0, values), buckets


def _missing_numbers(na: list[str]) -> list[float]:
    """Returns the numbers that mean missing. The engine compares texts, so "1e3" does not stand for 1000."""
    numbers = [text for text in map(str.strip, na) if re.fullmatch(r"-?\d+(\.\d+)?(e[-+]\d+)?", text)]
    return [float(text) for text in numbers if _INTEGER.fullmatch(text.removesuffix(".0")) or text == str(float(text))]


def _log(graph: Graph, values: Value) -> Value:
    """Returns sign(x) log(1 + |x|). ONNX has no log1p, and in single precision the 1 would swallow small values."""
    sizes = graph("Add", graph.cast(graph("Abs", values), "DOUBLE"), graph.cast(graph("Identity", 1.0), "DOUBLE"))
    return graph("Mul", graph("Sign", values), graph.cast(graph("Log", sizes), "FLOAT"))


def _bucket(graph: Graph, values: Value, edges: list[float]) -> Value:
    number = graph.sum(graph.cast(graph("GreaterOrEqual", values, [-np.inf, *edges]), "INT64"), 1, keep=True)
    # NaN passes no edge at all.
    names = ["", *map(str, range(len(edges) + 1))]
    return graph("LabelEncoder", number, keys_int64s=range(len(names)), values_strings=names)


def _spellings_of(text: str, spelling: str) -> list[str]:
    """Returns the usual texts that the engine reads as this id, in a column with that kind of spelling."""
    for word, digit in _BOOLEAN_DIGITS.items():
        if text in (word, digit):
            words, digits = [word, word.title(), word.upper()], [digit, f"{digit}.0"]
            return words + digits if spelling in ("true-false", "one-zero") else words if text == word else digits
    if spelling == "timestamp" and (moment := re.fullmatch(r"(\d{4}-\d\d-\d\d)(?: ([\d:]+)(?:\.(\d+))?)?", text)):
        date, clock, fraction = moment[1], moment[2] or "00:00:00", moment[3] or ""
        clocks = {f"{clock}.{fraction.ljust(digits, '0')}".rstrip(".") for digits in (0, 3, 6)}
        clocks |= set() if fraction else {clock.removesuffix(":00")}
        zones = ("", "Z", "+00:00")
        return [text, *(f"{date}{mark}{each}{zone}" for mark in " T" for each in sorted(clocks) for zone in zones)]
    return [text, f"{text}.0"] if _INTEGER.fullmatch(text) else [text]


def _missing_texts(na: list[str]) -> list[str]:
    """Returns the spellings of missing in the usual letter cases, and whole numbers also as floats."""
    texts = [each for text in map(str.strip, na) for each in (text, text.lower(), text.upper(), text.title())]
    integers = filter(_INTEGER.fullmatch, (text.removesuffix(".0") for text in texts))
    return ["", *texts, *(integer + ending for integer in integers for ending in ("", ".0"))]


def _look_up(
    graph: Graph, model: _core.Model, ids: _core.KnownIds, name: str, texts: Value, slots: int, spelling: str
) -> Value:
    """Returns the embedding of one field as [rows, 1, width]. A field of several `slots` is pooled."""
    known, rows = ids.rows_of(name, "ONNX")
    numbers = {each: number for number, text in enumerate(known) for each in _spellings_of(text, spelling)}
    missing = numbers.get("", len(rows))
    numbers.update(dict.fromkeys(_missing_texts(model.schema.na), missing))
    keys = [text.encode(errors="surrogateescape") for text in numbers]
    graph.reserve(sum(map(len, keys)) + _BYTES_BESIDE_AN_ID * len(keys), f"the ids of column {name!r}")
    indices = graph(
        "LabelEncoder",
        texts,
        keys_strings=keys,
        values_int64s=list(numbers.values()),
        default_int64=len(known),
    )
    found = graph("Gather", np.concatenate([rows, rows[-1:]]), indices)
    if slots == 1:
        return found

    # Empty texts pad a list, and the first of a list without any id stands for a missing value.
    is_id = graph.cast(graph("Not", graph("Equal", indices, missing)), "FLOAT")
    # The engine leaves out the ids for which a row has no room.
    has_room = graph("LessOrEqual", graph("CumSum", is_id, 1), float(slots))
    is_id = graph("Mul", is_id, graph.cast(has_room, "FLOAT"))
    is_first = graph("Equal", graph("CumSum", graph("Max", is_id, 1.0), 1), 1.0)
    is_empty = graph("Equal", graph.sum(is_id, 1, keep=True), 0.0)
    counts = graph("Unsqueeze", graph("Add", is_id, graph.cast(graph("And", is_first, is_empty), "FLOAT")), [2])
    if model.options.pooling == "max":
        return graph("ReduceMax", graph("Where", graph.cast(counts, "BOOL"), found, -np.inf), axes=[1])
    total = graph.sum(graph("Mul", found, counts), 1, keep=True)
    return total if model.options.pooling == "sum" else graph("Div", total, graph.sum(counts, 1, keep=True))
