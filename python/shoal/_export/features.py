"""A model's columns as ONNX inputs, with its preprocessing and its vocabulary."""

from __future__ import annotations

import re
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from shoal import _core
from shoal._data.features import group_vectors
from shoal._export.graph import Graph, Value
from shoal._export.knots import add_positions
from shoal._export.statistics import add_statistics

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

    def padded(self, slots: int, padding: NDArray[np.float32], missing: int | None) -> Field:
        """Returns the field with so many places in each list, of which those without an id have the row `padding`.

        So has the id `missing`, which stands for an empty list, if that is given.
        """
        graph, ids, counts = self._graph, self._ids, self._counts
        assert counts is not None
        is_in_slot = graph("Equal", graph("Mul", graph("CumSum", counts, 1), counts), np.arange(1.0, slots + 1))
        ids = ids if missing is None else graph("Where", graph("Equal", ids, missing), -1, ids)
        # The number -1 picks the last row.
        chosen = graph("Where", is_in_slot, graph("Unsqueeze", ids, [2]), -1)
        return Field(graph, np.vstack([self._table, padding]), graph("ReduceMax", chosen, axes=[1], keepdims=0))

    def distances(self) -> Value:
        """Returns each id's distance from the end of its list, as [rows, ids, 1]. That of padding is -1."""
        graph, counts = self._graph, self._counts
        return graph("Sub", graph("Mul", graph("CumSum", counts, 1, reverse=1), counts), 1.0)

    def pool(self, values: Value, pooling: str) -> Value:
        """Pools a tensor that has a vector for each id of the field's lists."""
        graph, counts = self._graph, self._counts
        assert counts is not None
        if pooling == "max":
            return graph("ReduceMax", graph("Where", graph.cast(counts, "BOOL"), values, -np.inf), axes=[1], keepdims=0)
        total = graph.sum(graph("Mul", values, counts), 1)
        return total if pooling == "sum" else graph("Div", total, graph.sum(counts, 1))


class _Slot(Field):
    """One place in a field's lists, when they are padded as a captured module gets them."""

    def __init__(self, graph: Graph, padded: Field, slot: int) -> None:
        self._graph, self._padded, self._slot, self._counts = graph, padded, slot, None

    def values(self, start: int, stop: int | None) -> Value:
        return self._graph("Gather", self._padded.values(start, stop), self._slot, axis=1)


class _DenseColumns(NamedTuple):
    """A model's dense columns at each stage of their preprocessing. The values are None if it has no such columns."""

    raw: Value | None
    after_steps: Value | None
    scaled: Value | None
    buckets: dict[str, Value]
    """The ids of each column that QuantileBuckets makes."""


def add_inputs(graph: Graph, model: _core.Model, ids: _core.KnownIds) -> tuple[Value | None, list[Field]]:
    """Adds the model's columns to the graph. Returns the model's dense values, if it has any, and the fields."""
    schema, statistics = model.schema, _core.exported_statistics(model)
    dense = _add_dense(graph, model) if schema.dense else _DenseColumns(None, None, None, {})
    counted = statistics.fields if statistics else []
    fields, keys, missing = [], {}, []
    for name, most_ids, spelling in zip(schema.sparse, schema.most_ids, _core.id_spellings(model), strict=True):
        if most_ids > 1:
            texts = graph.input(name, True, f"ids of {name}")
        else:
            texts = dense.buckets.get(name) or graph.input(name, True)
        field, own_keys, own_missing = _look_up(graph, schema, ids, name, texts, most_ids, spelling, name in counted)
        fields.append(field)
        missing.append(own_missing)
        if own_keys:
            keys[name] = own_keys
    of_statistics = add_statistics(graph, statistics, dense.raw, keys) if statistics else None
    parts = [dense.scaled, of_statistics, add_positions(graph, model, dense.after_steps)]
    fields = _places_of_module(graph, model, fields, missing) if model.is_captured else fields
    return graph.join(parts) if any(parts) else None, fields


def _places_of_module(graph: Graph, model: _core.Model, fields: list[Field], missing: list[int]) -> list[Field]:
    """Returns the fields of a captured module's graph, each of which is a single id or one place in a list."""
    slots, padded = model.schema.slots, {}
    for field in dict.fromkeys(field for field, _ in model.places if slots[field] > 1):
        row, pads_empty_lists = model.padding_of(field)
        padded[field] = fields[field].padded(slots[field], row, missing[field] if pads_empty_lists else None)
    return [_Slot(graph, padded[field], slot) if field in padded else fields[field] for field, slot in model.places]


def _look_up(
    graph: Graph,
    schema: _core.Schema,
    ids: _core.KnownIds,
    name: str,
    texts: Value,
    most_ids: int,
    spelling: str,
    has_statistics: bool,
) -> tuple[Field, Value | None, int]:
    """Returns the field of a column's `texts`, their keys in any statistics, and the missing id's number."""
    known, rows = ids.rows_of(name)
    # An id that has no row of its own may still have statistics.
    rowless, all_keys = ids.keys_of(name) if has_statistics else ([], None)
    indices, missing = _number(graph, schema, name, texts, known + rowless, spelling)
    keys = None if all_keys is None else graph("Gather", np.concatenate([all_keys, all_keys[-1:]]), indices)
    if rowless:
        indices = graph("Min", indices, len(known))
    counts = _count_ids(graph, indices, missing, most_ids, schema.keeps_last_ids(name)) if most_ids > 1 else None
    return Field(graph, np.concatenate([rows, rows[-1:]]), indices, counts), keys, missing


def _add_dense(graph: Graph, model: _core.Model) -> _DenseColumns:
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
    raw = values = graph("Where", is_left_out, np.nan, values)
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
    return _DenseColumns(raw, unscaled, graph("Where", graph("IsNaN", unscaled), 0.0, values), buckets)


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


def _number(
    graph: Graph, schema: _core.Schema, name: str, texts: Value, known: list[str], spelling: str
) -> tuple[Value, int]:
    """Returns the places of `texts` among the `known` ids, and the number that a missing value gets.

    Any other id gets the number after theirs. A missing value that is not among them gets the one after that.
    """
    numbers = {each: number for number, text in enumerate(known) for each in _spellings_of(text, spelling)}
    missing = numbers.get("", len(known) + 1)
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
    return indices, missing


def _count_ids(graph: Graph, indices: Value, missing: int, most_ids: int, keeps_last: bool) -> Value:
    """Returns the `counts` of a `Field` of lists."""
    # Empty texts pad a list, and the first of a list without any id stands for a missing value.
    is_id = graph.cast(graph("Not", graph("Equal", indices, missing)), "FLOAT")
    # The engine leaves out the ids for which a row has no room.
    has_room = graph("LessOrEqual", graph("CumSum", is_id, 1, reverse=int(keeps_last)), float(most_ids))
    is_id = graph("Mul", is_id, graph.cast(has_room, "FLOAT"))
    is_first = graph("Equal", graph("CumSum", graph("Max", is_id, 1.0), 1), 1.0)
    is_empty = graph("Equal", graph.sum(is_id, 1, keep=True), 0.0)
    return graph("Unsqueeze", graph("Add", is_id, graph.cast(graph("And", is_first, is_empty), "FLOAT")), [2])
