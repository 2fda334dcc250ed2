"""Reads any source as Arrow tables of its raw values, for a user's own code. The engine's rows are hashed instead."""

from __future__ import annotations

import itertools
import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shoal import _core
from shoal._common.errors import InputError
from shoal._common.reporting import warn
from shoal._data.arrow import to_table
from shoal._data.reading import ReadOptions
from shoal._data.sources import Dataset, blocks_of, name_of, paths_of
from shoal._data.tables import concat_tables, without_views
from shoal._storage.arrow_files import FAILURES, OpenFile

_TABLE_ROWS = 16_384
_TEXT = pa.large_string()
_TYPES = (pa.int64(), pa.float64(), _TEXT)
"""The types that a column of a text file can have, narrowest first."""
_ID_PATTERN = r"^[-+]?(0\d|\d{16,}$)"
"""A number with a leading zero or with too many digits for a float is an id, and stays text."""


def read_tables(
    data: Any,
    reading: ReadOptions,
    is_text: Mapping[str, bool] | None = None,
    *,
    warns: bool = True,
    needs_all_rows: bool = False,
) -> Iterator[pa.Table]:
    """Yields the rows of `data`, a table at a time.

    Args:
        is_text: Whether columns of text files are read as text or as numbers. The cells decide for other columns.
        needs_all_rows: Whether skipping a bad row is an error, as it is when rows are predicted through a mapper.
    """
    if isinstance(data, Dataset):
        raise InputError("a DataLoader's Dataset no longer has its raw values. Pass the source that it was made from.")
    if (paths := paths_of(data)) is not None:
        tables = _FileReader(reading, is_text or {}, warns, needs_all_rows).read(paths)
    elif (blocks := blocks_of(data)) is not None:
        tables = (blocks.read_block(index) for index, size in enumerate(blocks.block_sizes) if size)
    else:
        whole = to_table(data, reading.revision, reading.text.names)
        tables = (whole.slice(first, _TABLE_ROWS) for first in range(0, len(whole), _TABLE_ROWS))
    yield from map(without_views, tables)


def read_table(data: Any, reading: ReadOptions, name: str | None = None) -> pa.Table:
    """Returns all rows of `data` as one table. `name` is what the error calls data without rows."""
    return concat_tables(read_tables(data, reading), name or name_of(data))


def find_text_columns(data: Any, reading: ReadOptions) -> dict[str, bool]:
    """Tells for each column of text or numbers whether it is text. For files, that takes a pass over all rows."""
    tables, is_text = read_tables(data, reading, warns=False), dict[str, bool]()
    for table in tables if paths_of(data) is not None else itertools.islice(tables, 1):
        for field in table.schema:
            if field.type in (pa.string(), _TEXT):
                is_text[field.name] = True
            elif pa.types.is_integer(field.type) or pa.types.is_floating(field.type):
                is_text.setdefault(field.name, False)
    return is_text


class _FileReader:
    """Makes one pass over text and Parquet files, and infers the types of the columns that the files hold as text."""

    def __init__(self, reading: ReadOptions, is_text: Mapping[str, bool], warns: bool, needs_all_rows: bool) -> None:
        self._reading, self._is_text, self._warns, self._needs_all_rows = reading, is_text, warns, needs_all_rows
        self._types = {column: _TEXT for column in is_text if is_text[column]}
        """The type that each column last had. A column's type only ever widens."""

    def read(self, paths: list[str]) -> Iterator[pa.Table]:
        source, roles = _core.FileSource(paths, self._reading.text), self._reading.roles
        na = _core.ColumnOptions().na if roles.na is None else roles.na
        revision = _core.REVISION if self._reading.revision is None else self._reading.revision
        for index, (name, root, path, partitions) in enumerate(source.files):
            text = source.open_text(index, roles.labels or ["label"], na, revision)
            yield from self._read_parquet(name, root, path, partitions) if text is None else self._read_text(name, text)

    def _read_text(self, name: str, text: _core.TextCells) -> Iterator[pa.Table]:
        while (columns := text.next()) is not None:
            arrays = {}
            for column, starts, content, missing, is_list, are_ids in columns:
                buffers = map(pa.py_buffer, (starts, content, np.packbits(~missing, bitorder="little")))
                cells = pa.LargeStringArray.from_buffers(len(missing), *buffers)
                arrays[column] = _parse_lists(cells) if is_list else cells if are_ids else self._typed(column, cells)
                if self._is_text.get(column) is False and self._types.get(column) == _TEXT:
                    arrays[column] = _parse_numbers(cells, f'{name}: column "{column}"')
            if text.skipped and self._needs_all_rows:
                raise InputError(
                    f"{name}: has bad rows, whose places among the predictions a BatchMapper cannot keep. "
                    "Without on_bad_rows, the first is named."
                )
            yield pa.table(arrays)
        if self._warns:
            for message in text.warnings(name):
                warn(message)
            if text.skipped:
                warn(f"{name}: skipped {text.skipped:,} bad row{'s' * (text.skipped > 1)}.")

    def _read_parquet(
        self, name: str, root: bytes, path: str, partitions: Iterable[tuple[str, str]]
    ) -> Iterator[pa.Table]:
        try:
            for batch in OpenFile(root, path, self._reading.text.pipe_timeout).read_rows(None, [], _TABLE_ROWS, True):
                table = pa.table(batch)
                for column, value in partitions:
                    if column not in table.column_names:
                        cells = pa.repeat(pa.scalar(value or None, _TEXT), len(table))
                        table = table.append_column(column, self._typed(column, cells))
                yield table
        except FAILURES as error:
            raise InputError(f"{name}: cannot be read: {error}") from None

    def _typed(self, column: str, cells: pa.Array) -> pa.Array:
        """Casts cells to the narrowest type that holds them, and that is no narrower than the column's last."""
        for kind in _TYPES[_TYPES.index(self._types.get(column, _TYPES[0])) :]:
            if (values := _cast_losslessly(cells, kind)) is not None:
                break
        self._types[column] = kind
        return values


def _cast_losslessly(cells: pa.Array, kind: pa.DataType) -> pa.Array | None:
    """Returns None if the cells are not of that type, or if the cast would lose how an id is spelled."""
    try:
        values = cells.cast(kind)
    except pa.ArrowInvalid:
        return None
    if pa.types.is_floating(kind):
        return None if pc.any(pc.match_substring_regex(cells, _ID_PATTERN)).as_py() else values
    return values if kind == _TEXT or values.cast(_TEXT).equals(cells) else None


def _parse_numbers(cells: pa.Array, place: str) -> pa.Array:
    try:
        return cells.cast(pa.int64() if pc.all(pc.match_substring_regex(cells, r"^-?\d+$")).as_py() else pa.float64())
    except pa.ArrowInvalid as error:
        raise InputError(f"{place} gave the BatchMapper numbers in training, and must here too. {error}") from None


def _parse_lists(cells: pa.Array) -> pa.Array:
    """Parses cells that hold JSON lists. If they make no column of one type, they stay text."""
    try:
        lists = [
            cell and [None if item == "" else item for item in json.loads(cell, strict=False)]
            for cell in cells.to_pylist()
        ]
        return pa.array(lists)
    except (ValueError, TypeError, OverflowError):
        return cells
