"""Turns the values of a single row into the engine's cells, without the cost of making a table of them."""

from __future__ import annotations

import datetime
from collections.abc import Mapping
from typing import Any

PLAIN_TYPES = frozenset((str, int, bool))
"""A value of exactly such a type has its own text as its cell, in any role."""
_EXACT_FLOATS = 2**53
_ITEM_ROLES = {"multi": "sparse", "vector": "dense"}


def is_missing(value: Any) -> bool:
    # pandas has objects of its own for missing values.
    return (
        value is None or type(value).__name__ in ("NAType", "NaTType") or (isinstance(value, float) and value != value)
    )


def cell_of(value: Any, role: str) -> str | None:
    """Returns text that the engine reads as it would `value` in a table, or None if only a table can express it."""
    if type(value) in PLAIN_TYPES:
        return str(value)
    if isinstance(value, float):
        # Adding 0 takes the sign off -0.0.
        return "" if value != value else str(value + 0.0) if role == "dense" or abs(value) < _EXACT_FLOATS else None
    if is_missing(value):
        return ""
    if isinstance(value, list | tuple) or getattr(value, "ndim", 0) == 1:
        return _list_cell(value, _ITEM_ROLES[role]) if role in _ITEM_ROLES else None
    if isinstance(value, datetime.date):
        return str(value)
    dtype = getattr(value, "dtype", None) if getattr(value, "ndim", None) == 0 else None
    is_plain = getattr(dtype, "kind", None) in ("b", "i", "u", "U") or (role == "dense" and dtype == "float32")
    return str(value) if is_plain else None


def _list_cell(values: Any, role: str) -> str | None:
    items = []
    for value in values:
        if (cell := cell_of(value, role)) is None:
            return None
        items.append(cell.replace("\\", "\\\\").replace('"', '\\"'))
    return '["' + '", "'.join(items) + '"]' if items else "[]"


def lacks_field(row: Mapping[str, Any], name: str) -> bool:
    """Tells whether "outer.inner" is missing because the row's "outer" is missing, or is a dict without "inner"."""
    if name in row:
        return False
    for key, value in row.items():
        if name.startswith(f"{key}."):
            inner = name.removeprefix(f"{key}.")
            if isinstance(value, Mapping):
                return lacks_field(value, inner) or not any(f"{inner}.".startswith(f"{each}.") for each in value)
            return is_missing(value)
    return False
