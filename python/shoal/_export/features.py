"""A model's columns as ONNX inputs, with its preprocessing and its vocabulary."""

from __future__ import annotations

import re

import numpy as np
from numpy.typing import NDArray

from shoal import _core
from shoal._data.features import group_vectors
from shoal._export.graph import Graph, Value
from shoal._export.knots import add_positions

_INTEGER = re.compile(r"0|-?[1-9]\d*")
# The tags and lengths of an id and of its number take this many bytes at most.
_BYTES_BESIDE_AN_ID = 10
_BOOLEAN_DIGITS = {"true": "1", "false": "0"}


class Field:
    """Gives the table rows of one field's ids.

    Args:
        table: A row for each number that `ids` may have.
        ids: Their shape is [rows], or [rows, ids] for lists.
        counts: For lists, this is 1 for each id and 0 for padding, as [rows, ids, 1].
    """

    def __init__(self, graph: Graph, table: NDArray[np.float32], ids: Value, counts: Value | None = None) -> None:
        self._graph, self._table, self._ids, self._counts = graph, table, ids, counts
        self._gathered: dict[tuple[int, int | None], Value] = {}

    def values(self, start: int, stop: int | None) -> Value:
        """Returns these columns of each id's row. The file holds them once, however many operators read them."""
        if (start, stop) not in self._gathered:
            self._gathered[start, stop] = self._graph("Gather", self._table[:, start:stop], self._ids)
        return self._gathered[start, stop]

    def pooled(self, start: int, stop: int | None, pooling: str) -> Value:
        """Returns `values` as one vector for each row."""
        return self.pool(self.values(start, stop), pooling) if self._counts else self.values(start, stop)

    def pool(self, values: Value, pooling: str) -> Value:
        """Pools a tensor that has a vector for each id of the field's lists."""
        graph, counts = self._graph, self._counts
        assert counts is not None
        if pooling == "max":
            return graph("ReduceMax", graph("Where", graph.cast(counts, "BOOL"), values, -np.inf), axes=[1], keepdims=0)
        total = graph.sum(graph("Mul", values, counts), 1)
        return total if pooling == "sum" else graph("Div", total, graph.sum(counts, 1))


def add_inputs(graph: Graph, model: _core.Model, ids: _core.KnownIds) -> tuple[Value | None, list[Field]]:
    """Adds the model's columns to the graph. Returns the model's dense values, if it has any, and the fields."""
    schema = model.schema
    unscaled, scaled, buckets = _add_dense(graph, model) if schema.dense else (None, None, {})
    fields = []
    for name, most_ids, spelling in zip(schema.sparse, schema.most_ids, _core.id_spellings(model), strict=True):
        texts = (
            graph.input(name, True, f"ids of {name}") if most_ids > 1 else buckets.get(name) or graph.input(name, True)
        )
        fields.append(_look_up(graph, schema, ids, name, texts, most_ids, spelling))
    parts = [part for part in (scaled, add_positions(graph, model, unscaled)) if part]
    return graph.join(parts) if parts else None, fields


def _add_dense(graph: Graph, model: _core.Model) -> tuple[Value, Value, dict[str, Value]]:
    """Returns the dense columns after the steps, the same when scaled, and the ids that QuantileBuckets makes."""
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
    unscaled = values
    if scaler.enabled:
        logs = _log(graph, values)
        if scaler.linear:
            logs = graph("Where", np.isin(np.arange(len(names)), scaler.linear), values, logs)
        standardized = graph("Mul", graph("Sub", logs, scaler.means), scaler.factors)
        values = graph("Where", is_scaled, values, graph("Clip", standardized, -scaler.limit, scaler.limit))
    return unscaled, graph("Where", graph("IsNaN", unscaled), 0.0, values), buckets


def _missing_numbers(na: list[str]) -> list[float]:
    """Returns the numbers that mean missing. The engine compares texts, so "1e3" does not stand for 1000."""
    numbers = [text for text in map(str.strip, na) if re.fullmatch(r"-?\d+(\.\d+)?(e[-+]\d+)?", text)]
    return [float(text) for text in numbers if _INTEGER.fullmatch(text.removesuffix(".0")) or text == str(float(text))]


def _log(graph: Graph, values: Value) -> Value:
    """Returns sign(x) log(1 + |x|). ONNX has no log1p, and in single precision the 1 would swallow small values."""
    sizes = graph("Add", graph.cast(graph("Abs", values), "DOUBLE"), graph.cast(graph("Identity", 1.0), "DOUBLE"))
    return graph("Mul", graph("Sign", values), graph.cast(graph("Log", sizes), "FLOAT"))


def _bucket(graph: Graph, values: Value, edges: list[float]) -> Value:
    number = graph.sum(graph.cast(graph("GreaterOrEqual", values, [-np.inf, *edges]), "INT64"), 1)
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
    graph: Graph, schema: _core.Schema, ids: _core.KnownIds, name: str, texts: Value, most_ids: int, spelling: str
) -> Field:
    """Numbers the ids in `texts`, which are lists if `most_ids` is above 1."""
    known, rows = ids.rows_of(name, "ONNX")
    numbers = {each: number for number, text in enumerate(known) for each in _spellings_of(text, spelling)}
    missing = numbers.get("", len(rows))
    numbers.update(dict.fromkeys(_missing_texts(schema.na), missing))
    keys = [text.encode(errors="surrogateescape") for text in numbers]
    graph.reserve(sum(map(len, keys)) + _BYTES_BESIDE_AN_ID * len(keys), f"the ids of column {name!r}")
    indices = graph(
        "LabelEncoder",
        texts,
        keys_strings=keys,
        values_int64s=list(numbers.values()),
        default_int64=len(known),
    )
    table = np.concatenate([rows, rows[-1:]])
    if most_ids == 1:
        return Field(graph, table, indices)

    # Empty texts pad a list, and the first of a list without any id stands for a missing value.
    is_id = graph.cast(graph("Not", graph("Equal", indices, missing)), "FLOAT")
    # The engine leaves out the ids for which a row has no room.
    has_room = graph(
        "LessOrEqual", graph("CumSum", is_id, 1, reverse=int(schema.keeps_last_ids(name))), float(most_ids)
    )
    is_id = graph("Mul", is_id, graph.cast(has_room, "FLOAT"))
    is_first = graph("Equal", graph("CumSum", graph("Max", is_id, 1.0), 1), 1.0)
    is_empty = graph("Equal", graph.sum(is_id, 1, keep=True), 0.0)
    counts = graph("Unsqueeze", graph("Add", is_id, graph.cast(graph("And", is_first, is_empty), "FLOAT")), [2])
    return Field(graph, table, indices, counts)
