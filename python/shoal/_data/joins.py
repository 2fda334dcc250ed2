"""Takes the tables of users and items that are to be joined to the data."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from shoal import _core
from shoal._common.errors import InputError
from shoal._data.reading import ReadOptions, reading_of
from shoal._data.sources import open_source


class Join(NamedTuple):
    """A table to join, as the user gave it."""

    data: Any
    key: str


def joins_of(join: Any) -> list[Join]:
    """Takes the argument `join`: a dict of tables by their keys, or a list of "FILE:KEY" or of (table, key)."""
    if isinstance(join, Mapping):
        return [Join(data, str(key)) for key, data in join.items()]
    return [_join_of(entry) for entry in _entries_of(join)]


def map_tables(join: Any, change: Callable[[Any], Any]) -> Any:
    """Returns the argument `join` with `change(table)` in place of each table. A "FILE:KEY" stays as it is."""
    if isinstance(join, Mapping):
        return {key: change(data) for key, data in join.items()}
    return [(change(entry[0]), entry[1]) if _is_pair(entry) else entry for entry in _entries_of(join)]


def open_joins(tables: list[Join], reading: ReadOptions) -> list[_core.JoinSource]:
    """Opens the tables for the engine. `reading` is the data's."""
    own = ReadOptions(reading_of(_core.options_for_joins(reading.text)), revision=reading.revision)
    return [_core.JoinSource(open_source(data, own), key) for data, key in tables]


def with_columns_of(tables: list[_core.JoinSource], rows: _core.Source, reading: ReadOptions) -> _core.Source:
    """Returns a source whose sample also has the tables' columns, from which to infer a schema."""
    options = _core.ColumnOptions()
    options.ignore, options.time = reading.roles.ignore, reading.roles.time
    return _core.JoinedSource(rows, tables, options) if tables else rows


def _entries_of(join: Any) -> list[Any]:
    if join is None:
        return []
    return list(join) if isinstance(join, list | tuple) and not _is_pair(join) else [join]


def _is_pair(value: Any) -> bool:
    """Returns whether the value is a table and its key, and not two entries of which the second is "FILE:KEY"."""
    if not (isinstance(value, tuple) and len(value) == 2 and isinstance(value[1], str)):
        return False
    return ":" not in value[1] or not isinstance(value[0], str | tuple)


def _join_of(entry: Any) -> Join:
    if isinstance(entry, str):
        return Join(*_core.split_join(entry))
    if _is_pair(entry):
        return Join(*entry)
    raise InputError(f'join needs each table with its key, as in {{"item": items}}, but has a {type(entry).__name__}.')
