"""Takes apart the few rows that a caller wants scored at once, and the values that they share."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from typing import Any

from shoal._common.errors import InputError
from shoal._data.cells import PLAIN_TYPES, cell_of
from shoal._data.sources import Dataset, blocks_of, paths_of


def plain_columns(data: Any, most_rows: int) -> dict[str, Sequence[Any]] | None:
    """Returns the values of a dict of columns, a list of rows or a frame, or None if there are none or too many.

    It is quick for a few rows, which Arrow is not.
    """
    columns: Mapping[Any, Any] = {}
    if isinstance(data, dict):
        columns = data
    elif isinstance(data, list) and len(data) <= most_rows and is_list_of_rows(data):
        columns = columns_of_rows(data)
    elif _is_frame_of("pandas", data) and len(data) <= most_rows and data.index.names == [None]:
        columns = (
            dict(zip(data.columns, data.to_numpy(object).T.tolist(), strict=True)) if data.columns.is_unique else {}
        )
    elif _is_frame_of("polars", data) and len(data) <= most_rows:
        columns = data.to_dict(as_series=False)
    if not all(
        type(name) is str and (type(each) in (list, tuple) or _is_vector(each)) for name, each in columns.items()
    ):
        return None
    lengths = set(map(len, columns.values()))
    return dict(columns) if len(lengths) == 1 and 0 < min(lengths) <= most_rows else None


def is_list_of_rows(data: Any) -> bool:
    return isinstance(data, list) and bool(data) and all(isinstance(row, Mapping) for row in data)


def columns_of_rows(rows: Sequence[Mapping[str, Any]]) -> dict[str, list[Any]]:
    """A row that lacks a column has None there."""
    return {name: [row.get(name) for row in rows] for name in dict.fromkeys(name for row in rows for name in row)}


def cells_of(values: Sequence[Any], role: str) -> list[str] | None:
    """Returns the text of each value, or None if only a table can express one."""
    if PLAIN_TYPES.issuperset(map(type, values)):
        return list(map(str, values))
    cells, is_id = [], role not in ("dense", "vector")
    for value in values:
        if (is_id and _has_unclear_float(value)) or (cell := cell_of(value, role)) is None:
            return None
        cells.append(cell)
    return cells


def with_shared(data: Any, shared: Mapping[str, Any], revision: int) -> dict[str, Any]:
    """Returns the columns of a table in memory, and one for each shared value."""
    from shoal._data.arrow import to_table

    if paths_of(data) is not None or isinstance(data, Dataset) or blocks_of(data) is not None:
        raise InputError("shared is for rows in memory: a frame, a dict of columns or a list of dicts.")
    table = to_table(data, revision)
    if twice := [name for name in shared if name in table.column_names]:
        raise InputError(f"column {twice[0]!r} is shared, and also in the rows.")
    own = dict(zip(table.column_names, table.columns, strict=True))
    return {**own, **{name: [value] * len(table) for name, value in shared.items()}}


def _has_unclear_float(value: Any) -> bool:
    """How a table spells a fraction or a large float as an id depends on its column's type."""
    if isinstance(value, float):
        return value % 1 > 0 or abs(value) > 2**24
    return (type(value) in (list, tuple) or _is_vector(value)) and any(map(_has_unclear_float, value))


def _is_frame_of(package: str, data: Any) -> bool:
    return package in sys.modules and isinstance(data, sys.modules[package].DataFrame)


def _is_vector(values: Any) -> bool:
    return type(values).__name__ == "ndarray" and values.ndim == 1
