"""Takes the tables of users and items that are to be joined to the data."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from shoal import _core
from shoal._common.errors import InputError
from shoal._data.reading import ReadOptions, reading_of
from shoal._data.sources import open_source


class Table(NamedTuple):
    """A table to join, as the user gave it."""

    data: Any
    key: str


def tables_of(join: Any) -> list[Table]:
    """Takes the argument `join`: a dict of tables by their keys, or a list of "FILE:KEY" or of (table, key)."""
    if isinstance(join, Mapping):
        return [Table(data, str(key)) for key, data in join.items()]
    is_one = not isinstance(join, list | tuple) or (isinstance(join, tuple) and not isinstance(join[-1], tuple))
    return [] if join is None else [_table_of(entry) for entry in ([join] if is_one else join)]


def open_tables(tables: list[Table], reading: ReadOptions) -> list[_core.TableSource]:
    """Opens the tables for the engine. `reading` is the data's."""
    own = ReadOptions(reading_of(_core.options_for_tables(reading.text)), revision=reading.revision)
    return [_core.TableSource(open_source(data, own), key) for data, key in tables]


def with_columns_of(tables: list[_core.TableSource], rows: _core.Source, reading: ReadOptions) -> _core.Source:
    """Returns a source whose sample also has the tables' columns, from which to infer a schema."""
    options = _core.ColumnOptions()
    options.ignore, options.time = reading.roles.ignore, reading.roles.time
    return _core.JoinedSource(rows, tables, options) if tables else rows


def _table_of(entry: Any) -> Table:
    if isinstance(entry, str):
        return Table(*_core.split_join(entry))
    if isinstance(entry, tuple) and len(entry) == 2 and isinstance(entry[1], str):
        return Table(*entry)
    raise InputError(f'join needs each table with its key, as in {{"item": items}}, but has a {type(entry).__name__}.')
